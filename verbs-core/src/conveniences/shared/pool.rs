//! A pool for many tasks.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::objects::{AsKernelObject, KernelObject};
use crate::safe::{Buffer, Pool};

/// A [`Pool`] from which any number of tasks take buffers, each waiting for its turn when none is
/// left. Make it with `SharedPool::from(pool)`. Clones share the pool.
#[derive(Clone, Debug)]
pub struct SharedPool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    pool: Mutex<Pool>,
    /// It is here because a task that waits for a buffer keeps the pool locked.
    region: KernelObject,
}

impl From<Pool> for SharedPool {
    fn from(pool: Pool) -> Self {
        Self(Arc::new(Shared { region: pool.kernel_object(), pool: Mutex::new(pool) }))
    }
}

impl SharedPool {
    /// Takes a buffer, whose length and id are 0. Dropping the future loses nothing.
    pub async fn take(&self) -> Buffer {
        // Trying first is shorter, and never overtakes a task that waits.
        let mut pool = match self.0.pool.try_lock() {
            Ok(pool) => pool,
            Err(_) => self.0.pool.lock().await,
        };
        pool.take_async().await
    }

    /// Takes a buffer, and copies `bytes` into it.
    ///
    /// # Panics
    ///
    /// If they do not fit.
    pub async fn copy(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.take().await;
        buffer.extend_from_slice(bytes);
        buffer
    }

    /// Returns how many buffers could be taken now. This counts them one by one.
    pub fn available(&self) -> usize {
        // It stays locked only while a task waits for a buffer.
        self.0.pool.try_lock().map_or(0, |pool| pool.available())
    }
}

impl AsKernelObject for SharedPool {
    fn kernel_object(&self) -> KernelObject {
        self.0.region.clone()
    }
}
