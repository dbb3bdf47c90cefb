// SPDX-License-Identifier: GPL-2.0

//! T1, T2 and T3: releasing something before what depends on it.

use super::*;

fn failed_connect(
    id: Resolved<Quiet>,
    quiet: Arc<Quiet>,
    reservation: CqReservation,
    caps: &QpCaps,
) -> Result {
    let (connection, handshake) = Conn::new(id, quiet, (), reservation, caps)?;
    if handshake.send(&[]).is_err() {
        #[cfg(wrong = "t1_id_before_qp")] // E0382 use of moved value: `id`
        drop(id);
        #[cfg(wrong = "t1_cq_before_qp")] // E0382 use of moved value: `reservation`
        drop(reservation);
        #[cfg(wrong = "t1_second_cleanup_path")] // E0616 field `0` of struct
        drop(connection.0);
        drop(connection);
    }
    Ok(())
}

fn stop_listening(listener: Listener, child: Resolved<Quiet>) {
    // The child keeps what this owns, which cannot be reached to be destroyed first.
    #[cfg(wrong = "t1_listener_before_child")] // E0616 field `0` of struct
    drop(listener.0);
    drop(listener);
    drop(child);
}

fn allocate_on_the_device(id: Resolved<Quiet>, state: Arc<DeviceState>) -> Result<Pd> {
    let device = id.device();
    #[cfg(wrong = "t2_device_after_its_id")]
    // E0505 cannot move out of `id` because it is borrowed
    drop(id);
    Pd::new(device, state)
}

fn keep_the_device(pd: &Pd, kept: &mut Option<&'static Device>) -> Pd {
    #[cfg(wrong = "t2_device_kept")] // E0521 borrowed data escapes outside of function
    let () = *kept = Some(pd.device());
    pd.clone()
}

fn make_a_cq(pd: &Pd) -> Result<Cq> {
    #[cfg(wrong = "t2_verb_without_a_reference")] // E0603 module `ffi` is private
    let _ = kapi::ffi::kapi_ib_create_cq;
    Cq::new(pd, 1, 0)
}

fn tear_down(mut connection: Conn, completions: &mut Completions<'_>) -> Result {
    let frame = connection.complete(completions.take().ok_or(EAGAIN)?)?;
    #[cfg(wrong = "t3_frame_after_its_ring")] // E0505 cannot move out of `connection`
    drop(connection);
    drop(frame);
    #[cfg(wrong = "t3_rings_before_qp")] // E0624 method `rings` is private
    let _ = connection.rings();
    Ok(())
}

fn poll(completions: &mut Completions<'static>) {
    fn keep<T: 'static>(_: T) {}
    #[cfg(wrong = "t3_completion_after_poll")] // E0521 borrowed data escapes outside of function
    keep(completions.take());
}
