//! The RDMA cards of this machine, as the kernel lists them. Looking costs two failed system calls where
//! there are none, and loads no library.

use std::fs;
use std::path::{Path, PathBuf};

use crate::kind::FabricKind;

const CLASSES: &str = "/sys/class";

/// The drivers of cards that have no reliable queue pairs, or whose own protocol is faster.
const OFI_DRIVERS: [&str; 3] = ["efa", "hfi1", "usnic_verbs"];

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The driver of a card. A device that is emulated in software, as Soft-RoCE is, has none.
fn driver(device: &Path) -> Option<String> {
    Some(fs::read_link(device.join("device/driver")).ok()?.file_name()?.to_str()?.into())
}

/// The fabrics that are worth trying, best first.
pub fn candidates() -> &'static [FabricKind] {
    candidates_in(Path::new(CLASSES))
}

fn candidates_in(classes: &Path) -> &'static [FabricKind] {
    let is_up =
        |port: PathBuf| fs::read_to_string(port.join("state")).is_ok_and(|state| state.starts_with("4:"));
    let cards = entries(classes.join("infiniband")).filter(|device| entries(device.join("ports")).any(is_up));
    let drivers: Vec<_> = cards.filter_map(|device| driver(&device)).collect();
    if drivers.iter().any(|driver| OFI_DRIVERS.contains(&&**driver))
        || entries(classes.join("cxi")).next().is_some()
    {
        &[FabricKind::Ofi, FabricKind::Verbs]
    } else if drivers.is_empty() {
        &[]
    } else {
        &[FabricKind::Verbs, FabricKind::Ofi]
    }
}

/// The rate of a card's port, in Mbit/s. `None` if the device is no card.
#[cfg(feature = "verbs")]
pub fn rate(device: &str, port: u8) -> Option<u64> {
    let device = Path::new(CLASSES).join("infiniband").join(device);
    driver(&device)?;
    let rate = fs::read_to_string(device.join(format!("ports/{port}/rate"))).ok()?;
    Some((rate.split(' ').next()?.parse::<f64>().ok()? * 1000.0) as u64)
}

#[cfg(test)]
mod tests {
    use super::FabricKind::{Ofi, Verbs};
    use super::*;

    fn candidates_with(devices: &[(Option<&str>, &str)]) -> &'static [FabricKind] {
        let classes = tempfile::tempdir().unwrap();
        for (number, (driver, state)) in devices.iter().enumerate() {
            let device = classes.path().join(format!("infiniband/card{number}"));
            fs::create_dir_all(device.join("ports/1")).unwrap();
            fs::write(device.join("ports/1/state"), state).unwrap();
            if let Some(driver) = driver {
                fs::create_dir(device.join("device")).unwrap();
                std::os::unix::fs::symlink(format!("../../drivers/{driver}"), device.join("device/driver"))
                    .unwrap();
            }
        }
        candidates_in(classes.path())
    }

    #[test]
    fn only_a_card_that_is_up_makes_a_fabric_worth_trying() {
        const UP: &str = "4: ACTIVE\n";
        assert_eq!(candidates_with(&[]), []);
        assert_eq!(candidates_with(&[(None, UP), (Some("mlx5_core"), "1: DOWN\n")]), []);
        assert_eq!(candidates_with(&[(None, UP), (Some("mlx5_core"), UP)]), [Verbs, Ofi]);
        assert_eq!(candidates_with(&[(Some("efa"), UP)]), [Ofi, Verbs]);
    }
}
