//! What specialising buys: receives polled into an array, by each kind of routine.

use anyhow::{Result, ensure};
use verbs_core::fields::{ByteLen, Fields, Imm, QpNum, Standard, Timestamp};
use verbs_core::{PollVariant, Provider, WcFlags};

use super::baseline::{Stage, State};
use super::{BATCH, Bench, DEPTH};

/// One function for all the run-time rows, so that they differ in nothing but the CQ.
#[inline(always)]
fn fill<P: Provider>(state: &mut State<P, WcFlags>) -> bool {
    state.fill::<BATCH>(BATCH)
}

impl<P: Provider> Bench<P> {
    pub(super) fn variants(&self) -> Result<()> {
        self.three_ways::<()>()?;
        self.three_ways::<ByteLen>()?;
        self.three_ways::<Timestamp>()?;
        self.three_ways::<(ByteLen, Imm)>()?;
        self.three_ways::<(ByteLen, QpNum)>()?;
        self.three_ways::<(ByteLen, QpNum, Timestamp)>()?;
        self.three_ways::<Standard>()
    }

    fn three_ways<F: Fields>(&self) -> Result<()> {
        let (cq, flags, stage) = (|| self.device.cq(DEPTH as u32), F::FLAGS, Stage::PollRecvs);
        let typed = cq().fields::<F>().create()?;
        self.row_on(typed, &format!("{flags}, typed"), BATCH, stage, |it| it.fill::<BATCH>(BATCH))?;
        let [chosen, general] = [cq().wc_flags(flags).create()?, cq().general(flags).create()?];
        ensure!(chosen.variant() == PollVariant::Precompiled(flags), "{flags} is not precompiled");
        self.row_on(chosen, &format!("{flags}, precompiled"), BATCH, stage, fill)?;
        self.row_on(general, &format!("{flags}, general"), BATCH, stage, fill)
    }
}
