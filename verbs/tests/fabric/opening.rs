//! Simulated devices by name.

use rdma_verbs::{ErrorKind, open};

#[cfg(feature = "sim")]
#[test]
fn a_name_gives_the_same_device_again_and_a_suffix_another() {
    for (name, provider) in [("sim:mlx4", "mlx4"), ("sim:mlx5", "mlx5"), ("sim:efa", "efa")] {
        let [first, again, other] =
            [name, name, &format!("{name}:1")].map(|name| open(name).unwrap());
        assert_eq!((first.name(), first.provider_name()), (name, provider));
        assert!(
            first.info().is_same_device(again.info()) && !first.info().is_same_device(other.info())
        );
    }
    let added = crate::rig::shared_host("sim:mlx5");
    assert!(open(added.name()).unwrap().info().is_same_device(&added.device_info()));
    for name in ["sim:", "sim:mlx9", "sim:mlx9:1", "sim:mlx5:", "sim:mlx5:#99999"] {
        let error = open(name).unwrap_err();
        assert!(
            error.kind() == ErrorKind::NoDevice && error.to_string().contains("sim:efa"),
            "{error}"
        );
    }
}

#[cfg(not(feature = "sim"))]
#[test]
fn the_error_names_the_feature() {
    let error = open("sim:mlx5").unwrap_err();
    assert!(
        error.kind() == ErrorKind::NoDevice && error.to_string().contains("feature `sim`"),
        "{error}"
    );
}
