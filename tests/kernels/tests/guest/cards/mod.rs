//! Tests on our PCI cards, under the vendors' real drivers. They run with a boot for each
//! card and a process for each test. A name that starts with `long_` is left for `--long`,
//! and one that has `mellanox_`, `mlx4_` or `mlx5_` is for those cards alone.

mod drivers;
mod kernel_users;
mod memory;
mod pair;
mod programs;
mod removal;
mod simulated_kernel;
mod soak;
mod suite;

use std::{env, fs, thread};

use crate::machine::*;

/// A port of a card.
#[derive(Clone, Copy, Debug)]
struct Port {
    /// Its column in `suite.txt`.
    name: &'static str,
    number: u8,
    /// The address by which the connection manager finds it.
    ip: Option<&'static str>,
    /// The GID that the stock programs need to be told.
    gid: Option<u8>,
}

const ROCE: Port = Port { name: "", number: 1, ip: Some("192.0.2.1"), gid: Some(3) };
const INFINIBAND: Port = Port { name: "", number: 1, ip: Some("198.51.100.1"), gid: None };

impl Port {
    fn is_roce(self) -> bool {
        self.ip == ROCE.ip
    }

    /// The options that choose it, for our commands and the stock ping-pongs alike.
    fn options(self) -> String {
        let gid = self.gid.map(|gid| format!("-g {gid}")).unwrap_or_default();
        format!("-i {} {gid}", self.number)
    }
}

/// The guest's card, with its drivers loaded. A test that ends with a violation or a warning of
/// the kernel that it has not asked for fails.
struct Card {
    /// As cards/boot knows it.
    name: String,
    /// `mlx5`, `mlx4` or `efa`.
    vendor: String,
    ports: Vec<Port>,
}

impl Card {
    fn get() -> Self {
        let name = env::var("CARD").expect("this is not a guest with a card");
        let ports = match &name[..] {
            "mlx5" | "mlx5-pair" => vec![Port { name: "mlx5", ..ROCE }],
            "mlx5-ib" => vec![Port { name: "mlx5-ib", ..INFINIBAND }],
            "mlx4" => vec![
                Port { name: "mlx4-ib", ..INFINIBAND },
                Port { name: "mlx4", number: 2, ..ROCE },
            ],
            _ => vec![Port { name: "efa", number: 1, ip: None, gid: Some(0) }],
        };
        let card = Self { vendor: name.split('-').next().unwrap().into(), name, ports };
        if !fs::exists(format!("/sys/class/infiniband/{}", card.device())).unwrap() {
            card.load("");
        }
        card
    }

    fn device(&self) -> String {
        format!("{}_0", self.vendor)
    }

    fn open(&self) -> rdma_verbs::Device {
        rdma_verbs::open(&self.device()).unwrap()
    }

    fn is_efa(&self) -> bool {
        self.vendor == "efa"
    }

    fn load(&self, environment: &str) {
        run(&format!("{environment} {} {} true", env::var("LOAD").unwrap(), self.name));
    }

    fn unload(&self) {
        run("for module in ib_ipoib mlx5_ib mlx5_core mlx4_ib mlx4_en mlx4_core efa; do
                 if [ -e /sys/module/$module ]; then rmmod $module; fi
             done");
    }

    /// What follows `prefix` in each line of the card's log that starts with it.
    fn log(&self, prefix: &str) -> Vec<String> {
        // The card has reported all that came before a command when it answers that.
        let _ = rdma_verbs::open(&self.device()).and_then(|device| device.cq(1).create());
        let log = fs::read_to_string(env::var("CARD_LOG").unwrap()).unwrap();
        let said =
            log.lines().filter_map(|line| line.strip_prefix("verbs: ")?.strip_prefix(prefix));
        said.map(String::from).collect()
    }

    /// The violations that the card has reported since the last call.
    fn violations(&self) -> Vec<String> {
        const SEEN: &str = "/run/violations-seen";
        let mut all = self.log("violation ");
        let seen = fs::read_to_string(SEEN).map_or(0, |count| count.parse().unwrap());
        fs::write(SEEN, all.len().to_string()).unwrap();
        all.split_off(seen)
    }

    /// Takes the violations, which must all be of these kinds.
    #[track_caller]
    fn expect_violations(&self, kinds: &[&str]) -> usize {
        let violations = self.violations();
        let is_expected =
            |line: &String| kinds.iter().any(|kind| line.starts_with(&format!("({kind})")));
        assert!(violations.iter().all(is_expected), "{violations:#?}");
        violations.len()
    }

    /// What the kernel has logged as a warning or worse since the last call.
    fn warnings(&self) -> Vec<String> {
        // mlx4_en logs these as warnings whenever it starts.
        const ALWAYS: [&str; 3] = [" TX rings", " RX rings", ": Initializing port"];
        // Debian does not build efa, so we do.
        const OUR_BUILD: &str = "taint";
        let log = run("dmesg --read-clear --notime --level emerg,alert,crit,err,warn");
        let is_news = |line: &&str| {
            !ALWAYS.iter().any(|end| line.ends_with(end)) && !line.contains(OUR_BUILD)
        };
        log.lines().filter(is_news).map(String::from).collect()
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        let (violations, warnings) = (self.violations(), self.warnings());
        if !violations.is_empty() || !warnings.is_empty() {
            let report = format!("the card reported {violations:#?}, and the kernel {warnings:#?}");
            if thread::panicking() { println!("{report}") } else { panic!("{report}") }
        }
    }
}
