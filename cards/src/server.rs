//! Serves a function to QEMU over vfio-user.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Instant;
use std::{fmt, mem, thread};

use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerRegion, SparseArea};

use crate::Note;
use crate::efa::Efa;
use crate::mlx4::Mlx4;
use crate::mlx5::{Link, Mlx5};
use crate::pci::{CONFIG_SPACE, ConfigSpace, Function};

/// Which card to emulate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// A ConnectX-5 whose port is on Ethernet.
    Mlx5Roce,
    /// A ConnectX-5 whose port is on InfiniBand.
    Mlx5InfiniBand,
    /// A ConnectX-3 Pro, with port 1 on InfiniBand and port 2 on Ethernet.
    Mlx4,
    /// An Elastic Fabric Adapter.
    Efa,
}

impl Model {
    pub(crate) fn function(self) -> Result<Box<dyn Function>, verbs_sim::Error> {
        Ok(match self {
            Self::Mlx5Roce => Box::new(Mlx5::new(Link::Ethernet)?),
            Self::Mlx5InfiniBand => Box::new(Mlx5::new(Link::InfiniBand)?),
            Self::Mlx4 => Box::new(Mlx4::new()?),
            Self::Efa => Box::new(Efa::new()?),
        })
    }
}

/// Why a card could not start, or had to end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The socket could not be made.
    #[error("cannot listen on {}: {cause}", socket.display())]
    #[non_exhaustive]
    Listen {
        /// Its path.
        socket: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused the card's own memory.
    #[error(transparent)]
    Memory(#[from] verbs_sim::Error),
    /// The connection broke, or what came over it was not vfio-user.
    #[error("lost QEMU: {0}")]
    Connection(io::Error),
    /// QEMU gave the card no memory.
    #[error(
        "QEMU did not share the guest's memory; start it with \
         -object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram"
    )]
    Unshared,
}

/// A card that waits for QEMU. Dropping it removes its socket.
pub struct Card {
    server: Server,
    function: Box<dyn Function>,
}

impl Card {
    /// Makes a card, and a socket at a path that does not exist yet.
    pub fn listen(model: Model, socket: &Path) -> Result<Self, Error> {
        let function = model.function()?;
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| region(&*function, index));
        let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD,
            count: if index == VFIO_PCI_MSIX_IRQ_INDEX { function.identity().vectors } else { 0 },
        });
        let server = Server::new(socket, true, irqs.collect(), regions.collect());
        let server = server.map_err(|error| {
            let cause = match error {
                vfio_user::Error::SocketBind(cause) => cause,
                _ => io::Error::new(io::ErrorKind::AlreadyExists, "it exists; remove it first"),
            };
            Error::Listen { socket: socket.into(), cause }
        })?;
        Ok(Self { server, function })
    }

    /// Gives it a serial number, from which its node GUID is made. The default is 0. The cards of
    /// one guest must differ, or its connection manager takes their QPs for each other's.
    #[must_use]
    pub fn serial(mut self, serial: u8) -> Self {
        self.function.board().engine.set_serial(serial);
        self
    }

    /// Serves one QEMU until that ends, and tells `observe` what happens.
    pub fn serve(self, observe: impl FnMut(Note) + Send) -> Result<(), Error> {
        let slot = Slot {
            config: ConfigSpace::new(&self.function.identity()),
            function: self.function,
            vectors: BTreeMap::new(),
            observe: Box::new(observe),
            due: None,
            has_memory: false,
            is_driven: false,
            is_over: false,
        };
        let shared = Shared { slot: Mutex::new(slot), changed: Condvar::new() };
        let served = thread::scope(|scope| {
            scope.spawn(|| shared.keep_time());
            let _ends_the_timer = Unplug(&shared);
            self.server.run(&mut &shared)
        });
        let slot = shared.lock();
        match served {
            _ if slot.is_driven && !slot.has_memory => Err(Error::Unshared),
            Ok(()) => Ok(()),
            Err(error) if has_left(&error) => Ok(()),
            Err(error) => Err(Error::Connection(io::Error::other(error))),
        }
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Card").finish_non_exhaustive()
    }
}

/// QEMU does not wait for its last answers when it ends.
fn has_left(error: &vfio_user::Error) -> bool {
    let kind = match error {
        vfio_user::Error::StreamWrite(cause) => cause.kind(),
        vfio_user::Error::ReceiveWithFd(cause) => io::Error::from(*cause).kind(),
        _ => return false,
    };
    matches!(kind, io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

fn region_size(function: &dyn Function, index: u32) -> u64 {
    match index {
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SPACE as u64,
        0 | 2 | 4 => function.identity().bars[index as usize / 2],
        _ => 0,
    }
}

fn region(function: &dyn Function, index: u32) -> ServerRegion {
    let size = region_size(function, index);
    let mmap_fd = function.shared_bar(index).map(|file| file.as_raw_fd());
    let access =
        if size == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE };
    let flags = access | mmap_fd.map_or(0, |_| VFIO_REGION_INFO_FLAG_MMAP);
    let argsz = size_of::<vfio_region_info>() as u32;
    // The library sends a region's file only with a list of the parts that may be mapped.
    let whole = SparseArea { area: vfio_region_sparse_mmap_area { offset: 0, size } };
    ServerRegion {
        region_info: vfio_region_info { argsz, flags, index, size, ..Default::default() },
        sparse_areas: Vec::from_iter(mmap_fd.map(|_| whole)),
        mmap_fd,
    }
}

/// A function and its connections to the guest.
struct Slot<'a> {
    function: Box<dyn Function>,
    config: ConfigSpace,
    /// The eventfd of each MSI-X vector that the guest has unmasked.
    vectors: BTreeMap<u32, File>,
    observe: Box<dyn FnMut(Note) + Send + 'a>,
    /// When the function must run again.
    due: Option<Instant>,
    has_memory: bool,
    is_driven: bool,
    is_over: bool,
}

impl Slot<'_> {
    fn run(&mut self) {
        self.due = self.function.run().map(|wait| Instant::now() + wait);
        self.pass_on();
    }

    fn pass_on(&mut self) {
        let board = self.function.board();
        board.notes.drain(..).for_each(&mut self.observe);
        for vector in mem::take(&mut board.interrupts) {
            // If QEMU has gone, the socket will tell.
            let _ = self.vectors.get(&vector).map(|mut file| file.write(&1_u64.to_ne_bytes()));
        }
    }

    fn check(&self, region: u32, offset: u64, len: usize) -> io::Result<()> {
        let end = offset.checked_add(len as u64);
        let fits = len > 0 && end.is_some_and(|end| end <= region_size(&*self.function, region));
        fits.then_some(()).ok_or(io::ErrorKind::InvalidInput.into())
    }
}

/// The library's loop blocks, so the card's timers run on a second thread.
struct Shared<'a> {
    slot: Mutex<Slot<'a>>,
    changed: Condvar,
}

impl<'a> Shared<'a> {
    fn lock(&self) -> MutexGuard<'_, Slot<'a>> {
        self.slot.lock().expect("the card's other thread has failed")
    }

    fn keep_time(&self) {
        let mut slot = self.lock();
        while !slot.is_over {
            if slot.due.is_some_and(|due| due <= Instant::now()) {
                slot.run();
            }
            let woken = match slot.due {
                None => self.changed.wait(slot).ok(),
                Some(due) => {
                    let wait = due.saturating_duration_since(Instant::now());
                    self.changed.wait_timeout(slot, wait).ok().map(|(slot, _)| slot)
                }
            };
            let Some(woken) = woken else { return };
            slot = woken;
        }
    }
}

struct Unplug<'a, 'b>(&'a Shared<'b>);

impl Drop for Unplug<'_, '_> {
    fn drop(&mut self) {
        let _ = self.0.slot.lock().map(|mut slot| slot.is_over = true);
        self.0.changed.notify_one();
    }
}

impl vfio_user::ServerBackend for &Shared<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let mut slot = self.lock();
        slot.check(region, offset, data.len())?;
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => slot.config.read(offset as usize, data),
            bar => slot.function.read(bar, offset, data),
        }
        slot.pass_on();
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut slot = self.lock();
        slot.check(region, offset, data.len())?;
        if region == VFIO_PCI_CONFIG_REGION_INDEX {
            slot.config.write(offset as usize, data);
            return Ok(());
        }
        slot.is_driven = true;
        slot.function.write(region, offset, data);
        let was_due = slot.due;
        slot.run();
        if slot.due.is_some_and(|due| was_due.is_none_or(|was_due| due < was_due)) {
            self.changed.notify_one();
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        _: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // ROM and other devices' BARs have no file, and are out of a card's reach.
        let Some(file) = file else { return Ok(()) };
        let mut slot = self.lock();
        slot.has_memory = true;
        slot.function.board().engine.bus_mut().map(address, size, file, offset)
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let size = if flags.contains(DmaUnmapFlags::UNMAP_ALL) { u64::MAX } else { size };
        self.lock().function.board().engine.bus_mut().unmap(address, size);
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.lock().function.reset();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        _: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX {
            let mut slot = self.lock();
            // No count turns them all off.
            slot.vectors.retain(|vector, _| count > 0 && vector.wrapping_sub(start) >= count);
            slot.vectors.extend((start..u32::MAX).zip(files));
        }
        Ok(())
    }
}
