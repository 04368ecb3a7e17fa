//! abi-gen's snapshot reader, and all that takes the model which it gives.

use abi_gen::{Generator, Listing, Model, Verdict, diff, lint};

/// The fuzzer's entry. It reads `input` as it is, and again under a last line that vouches for it,
/// since no mutation would get past that. Says whether it was a snapshot.
pub fn fuzz(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let _ = Model::from_snapshot(&text);
    let Ok(model) = Model::from_snapshot(&sealed(&text)) else { return false };

    let written = model.to_snapshot();
    let again = Model::from_snapshot(&written).expect("what is written can be read");
    assert_eq!(again.to_snapshot(), written);
    let targets = model.targets();
    for report in [lint(&model, targets), diff(&model, &again, targets)].into_iter().flatten() {
        report.to_text(Verdict::Compatible);
    }
    if let Some(listing) = targets.iter().find_map(|target| Listing::new(&model, target, None).ok())
    {
        listing.to_text();
    }
    let _ = Generator::new(targets).model(None, model).generate();
    true
}

/// The text up to its last line, and a new last line with the FNV-1a hash of the others.
fn sealed(text: &str) -> String {
    let lines = || text.lines().map(str::trim).take_while(|line| !line.starts_with("end "));
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = lines().flat_map(str::bytes).fold(0xcbf2_9ce4_8422_2325, mix);
    lines().flat_map(|line| [line, "\n"]).collect::<String>() + &format!("end {hash:016x}\n")
}
