//! A user of the verbs in the kernel, which registers memory by requests as no program can.

use super::*;

#[test]
fn long_mellanox_cards_carry_nvme_over_fabrics() {
    let card = Card::get();
    let ip = card.ports.last().unwrap().ip.unwrap();
    let target = "/sys/kernel/config/nvmet";
    run(&format!(
        "modprobe -a nvmet_rdma nvme_rdma; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
         truncate -s 8M disk; head -c 4M /dev/urandom >data; cd {target}
         mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
         echo 1 >subsystems/disk/attr_allow_any_host
         cd subsystems/disk/namespaces/1; printf /run/disk >device_path; echo 1 >buffered_io; echo 1 >enable
         cd {target}/ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo {ip} >addr_traddr
         echo 4420 >addr_trsvcid; ln -s {target}/subsystems/disk subsystems/
         echo transport=rdma,traddr={ip},trsvcid=4420,nqn=disk,keep_alive_tmo=60 >/dev/nvme-fabrics"
    ));
    eventually("the disk", || fs::exists("/dev/nvme0n1").unwrap().then_some(()));
    run("dd if=data of=/dev/nvme0n1 bs=256K oflag=direct; cmp -n 4M data disk
         dd if=/dev/nvme0n1 of=copy bs=64K count=64 iflag=direct; cmp data copy");
    run(&format!(
        "echo 1 >/sys/class/nvme/nvme0/delete_controller; rm {target}/ports/1/subsystems/disk disk data copy"
    ));
}
