//! Links the comparison to the system's rdma-core.

fn main() {
    println!("cargo::rerun-if-changed=inline.c");
    println!("cargo::rerun-if-changed=dynamic.c");
    #[cfg(feature = "system-tests")]
    {
        cc::Build::new()
            .files(["inline.c", "dynamic.c"])
            .warnings_into_errors(true)
            .compile("inline");
        for library in ["ibverbs", "efa", "mlx4", "mlx5"] {
            println!("cargo::rustc-link-lib={library}");
        }
        // The libraries must find our stand-ins for libc's functions.
        println!("cargo::rustc-link-arg=-rdynamic");
    }
}
