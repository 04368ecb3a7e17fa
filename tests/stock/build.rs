//! Links the comparison to the system's rdma-core.

fn main() {
    const FILES: [&str; 3] = ["applications.c", "dynamic.c", "inline.c"];
    FILES.iter().for_each(|file| println!("cargo::rerun-if-changed={file}"));
    #[cfg(feature = "system-tests")]
    {
        cc::Build::new().files(FILES).warnings_into_errors(true).compile("inline");
        for library in ["ibverbs", "efa", "mlx4", "mlx5"] {
            println!("cargo::rustc-link-lib={library}");
        }
        // The libraries must find our stand-ins for libc's functions.
        println!("cargo::rustc-link-arg=-rdynamic");
    }
}
