//! The card as QEMU sees it.

use std::thread;

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;
use vfio_user::Client;

use crate::{Card, Error, Fault, Model, Note};

/// Runs `client` against a card, and gives what the card saw and how it ended.
fn serve(model: Model, client: impl FnOnce(&mut Client)) -> (Vec<Note>, Result<(), Error>) {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("card");
    let (card, mut notes) = (Card::listen(model, &socket).unwrap(), Vec::new());
    let ended = thread::scope(|scope| {
        let server = scope.spawn(|| card.serve(|note| notes.push(note)));
        client(&mut Client::new(&socket).unwrap());
        server.join().unwrap()
    });
    assert!(!socket.exists());
    (notes, ended)
}

#[test]
fn each_card_has_its_vendors_ids() {
    for (model, ids) in
        [(Model::Mlx5Roce, 0x1017_15b3), (Model::Mlx4, 0x1007_15b3), (Model::Efa, 0xefa1_1d0f)]
    {
        let mut found = [0; 4];
        let (notes, ended) = serve(model, |client| {
            client.region_read(VFIO_PCI_CONFIG_REGION_INDEX, 0, &mut found).unwrap();
        });
        assert!(notes.is_empty() && ended.is_ok() && u32::from_le_bytes(found) == ids, "{model:?}");
    }
}

#[test]
fn a_card_without_the_guests_memory_says_what_qemu_lacks() {
    let (notes, ended) =
        serve(Model::Mlx5Roce, |client| client.region_write(0, 0x18, &[0, 0, 0, 1]).unwrap());
    assert!(
        matches!(&notes[..], [Note::Violation(it)] if it.fault() == Fault::Command),
        "{notes:?}"
    );
    assert!(ended.unwrap_err().to_string().contains("share=on"));
}

#[test]
fn a_socket_is_not_taken_over() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Card::listen(Model::Efa, file.path()).unwrap_err().to_string();
    assert!(error.ends_with("it exists; remove it first") && file.path().exists(), "{error}");
}
