//! Making the kernel and the device misbehave.
#![allow(unsafe_code)] // A device that lies may write where its user no longer expects it to.

use std::io;

use fastrand::Rng;
use rustix::io::{Errno, Result};

use crate::Simulator;

/// Something that a program asks of the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// Opening the device's node.
    Open,
    /// Reading one of its sysfs files.
    Attribute,
    /// A command or an ioctl method that destroys nothing.
    Command,
    /// A command that destroys an object, or leaves a multicast group.
    Destroy,
    /// Mapping the device's pages.
    Map,
    /// Allocating memory for a ring, a doorbell record or a region.
    Allocate,
}

type Veto = Box<dyn FnMut(Call) -> io::Result<()> + Send>;
type Edit = Box<dyn FnMut(&mut [u8]) + Send>;

#[derive(Default)]
pub(crate) struct Faults {
    veto: Option<Veto>,
    pub(crate) edit: Option<Edit>,
    /// Users take `EIO` to mean that the device has stopped for good, and free its memory.
    pub(crate) removed: bool,
}

impl Faults {
    pub(crate) fn admit(&mut self, call: Call) -> Result<()> {
        if self.removed && call != Call::Allocate {
            return Err(Errno::IO);
        }
        let verdict = self.veto.as_mut().map_or(Ok(()), |veto| veto(call));
        let verdict = verdict.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO));
        self.removed |= verdict == Err(Errno::IO);
        verdict
    }
}

/// Faults. The closures run under the simulator's lock, and so must not use it.
impl Simulator {
    /// Shows `veto` each call from now on. If it gives an error, the call fails with that errno and
    /// has no effect. `EIO`, or an error without an errno, removes the device for good.
    ///
    /// ```
    /// use verbs_sim::{Call, Simulator};
    ///
    /// let sim = Simulator::new("sim:mlx5")?;
    /// let no_memory = || std::io::Error::from_raw_os_error(12);
    /// sim.fail_calls(move |call| if call == Call::Map { Err(no_memory()) } else { Ok(()) });
    /// assert!(verbs_core::Device::<verbs_mlx5::Mlx5>::open(&sim.device_info()).is_err());
    /// assert_eq!(sim.objects(), 0);
    /// # Ok::<(), verbs_sim::Error>(())
    /// ```
    pub fn fail_calls(&self, veto: impl FnMut(Call) -> io::Result<()> + Send + 'static) {
        self.kernel().faults.veto = Some(Box::new(veto));
    }

    /// How many things the kernel holds for its users: open nodes, objects with a handle, and
    /// multicast memberships.
    pub fn objects(&self) -> usize {
        self.kernel().objects()
    }

    /// Lets `edit` change each reply from now on: the core's part, and then the driver's or each
    /// output of its method. It gets all the room that the caller offered, but not the handle or
    /// descriptor that a reply starts with.
    ///
    /// # Safety
    ///
    /// A provider that is lied to may lend the device less memory than that goes on to use. Use
    /// [guard pages](crate::Config::guard_pages), with which the model refuses such memory.
    pub unsafe fn edit_replies(&self, edit: impl FnMut(&mut [u8]) + Send + 'static) {
        self.kernel().faults.edit = Some(Box::new(edit));
    }

    /// Damages about `share` of the completion entries from now on, in any bits but the owner's.
    ///
    /// # Safety
    ///
    /// An entry may then complete a request that the device has yet to carry out. No reference to
    /// registered memory may be held while the device works.
    pub unsafe fn damage_completions(&self, seed: u64, share: f32) {
        self.kernel().nic.damage = Some((Rng::with_seed(seed), share));
    }

    /// Writes `count` entries that no request has caused, even over unread ones. Each goes to a CQ
    /// of some QP, and is a mixture of sense and nonsense. Without a QP, there are none.
    ///
    /// # Safety
    ///
    /// As for [`damage_completions`](Self::damage_completions), and no CQ may be polled meanwhile.
    pub unsafe fn forge_completions(&self, seed: u64, count: usize) {
        self.kernel().nic.forge(&mut Rng::with_seed(seed), count);
    }
}

/// Changes a few bits, bytes or words, or now and then everything.
pub(crate) fn damage(random: &mut Rng, bytes: &mut [u8]) {
    if bytes.is_empty() || random.u8(..16) == 0 {
        return random.fill(bytes);
    }
    for _ in 0..random.u8(1..4) {
        let width = 1 << random.u8(..3);
        let at = random.usize(..bytes.len()) / width * width;
        let end = bytes.len().min(at + width);
        let field = &mut bytes[at..end];
        match random.u8(..5) {
            0 => field.fill(0),
            1 => field.fill(0xff),
            2 => random.fill(field),
            _ => field[random.usize(..field.len())] ^= 1 << random.u8(..8),
        }
    }
}
