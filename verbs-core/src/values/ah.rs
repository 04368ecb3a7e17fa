//! Address handles.

use std::fmt::{self, Debug};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::{Hold, ObjectId};

/// An address handle: a route in the form that the device needs to send datagrams along it.
/// [`Pd::create_ah`](crate::Pd::create_ah) makes one, and a [`Destination`](crate::Destination)
/// names it.
///
/// It corresponds to `ibv_ah` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::Destination;
/// use verbs_core::safe::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).safe().create()?;
/// # let mut pool = pd.pool(2, 4096)?;
/// let mut qp = pd.ud_qp(cq.handle(), 7).create()?.activate()?;
/// let peer = qp.endpoint()?; // The QP sends to itself.
/// let ah = pd.create_ah(&qp.route_to(&peer.address)?)?;
///
/// qp.recv_queue().post(pool.take()?)?;
/// let to = Destination { ah: &ah, qp_num: peer.qp_num, qkey: 7 };
/// qp.send_queue().post(Request::send(pool.copy(b"hello")?).to(to))?;
/// # simulator.step();
/// let count = cq.poll(16, |outcome, buffer| {
///     if outcome.unwrap().opcode().is_recv() {
///         assert_eq!(&buffer[40..], b"hello"); // After the room for a routing header.
///     }
/// })?;
/// # assert_eq!(count, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ibv_ah")]
pub struct Ah {
    pub(crate) vector: AddressVector,
    /// The handle's own object, or the PD where the kernel keeps none.
    pub(crate) object: Hold,
    pub(crate) pd: ObjectId,
}

impl Ah {
    /// Returns the provider's encoding of the route. Only providers need this.
    #[inline]
    pub fn vector(&self) -> &AddressVector {
        &self.vector
    }
}

/// A provider's own encoding of a route, kept in an [`Ah`](crate::Ah): up to 128 bytes.
#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
pub struct AddressVector([u8; 128]);

impl AddressVector {
    /// Stores `value`.
    pub fn new<T: Pod>(value: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        let mut vector = Self([0; size_of::<Self>()]);
        vector.0[..size_of::<T>()].copy_from_slice(bytes_of(value));
        vector
    }

    /// Reads back what was stored.
    #[inline]
    pub fn get<T: Pod>(&self) -> T {
        pod_read_unaligned(&self.0[..size_of::<T>()])
    }
}

impl Debug for Ah {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ah").field("pd", &self.pd).finish_non_exhaustive()
    }
}
