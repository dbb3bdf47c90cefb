// SPDX-License-Identifier: GPL-2.0

//! T4, and freeing an id twice.

use super::*;

fn give_up_resolving(id: Id<Quiet>, state: Arc<DeviceState>) -> Option<Pd> {
    #[cfg(wrong = "t4_device_while_resolving")] // E0599 no method named `device` found for struct
    let _ = id.device();
    Pd::new(id.into_resolved().ok()?.device(), state).ok()
}

fn make_a_qp(
    id: Id<Quiet>,
    quiet: Arc<Quiet>,
    reservation: CqReservation,
    caps: &QpCaps,
) -> Result<Conn> {
    #[cfg(not(wrong = "t4_qp_while_resolving"))] // E0308 mismatched types
    let id = id.into_resolved().map_err(|_| EAGAIN)?;
    Ok(Conn::new(id, quiet, (), reservation, caps)?.0)
}

fn release_to_cm<'e>(removal: Removal<'e>, id: Id<Quiet>) -> Verdict<'e> {
    #[cfg(wrong = "id_cloned")] // E0599 no method named `clone` found for struct
    drop(id.clone());
    let verdict = removal.release_to_cm(id);
    #[cfg(wrong = "id_destroyed_after_nonzero")] // E0382 use of moved value: `id`
    drop(id);
    verdict
}

fn keep_the_id(removal: Removal<'_>) -> Verdict<'_> {
    let mut verdict = removal.leave_to_owner();
    #[cfg(wrong = "nonzero_without_the_id")] // E0616 field `is_released` of struct
    let () = verdict.is_released = true;
    verdict
}

fn answer<'old: 'new, 'new>(old: Verdict<'old>, removal: Removal<'new>) -> Verdict<'new> {
    #[cfg(wrong = "nonzero_of_another_event")] // lifetime may not live long enough
    return old;
    removal.leave_to_owner()
}

fn release_a_connection<'e>(removal: Removal<'e>, connection: Conn) -> Verdict<'e> {
    #[cfg(wrong = "nonzero_with_a_live_qp")] // E0308 mismatched types
    return removal.release_to_cm(connection);
    match connection.destroy_qp(&removal) {
        Ok((id, ())) => removal.release_to_cm(id),
        Err(_) => removal.leave_to_owner(),
    }
}

fn hand_to_a_worker(removal: &Removal<'_>, id: Id<Quiet>) {
    fn send(_: impl Send) {}
    #[cfg(wrong = "removal_on_another_thread")] // E0277 cannot be shared between threads safely
    send(removal);
    send(id);
}
