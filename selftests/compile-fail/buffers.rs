// SPDX-License-Identifier: GPL-2.0

//! Touching a buffer that the device owns.

use super::*;

fn read(connection: &mut Conn, completions: &mut Completions<'_>) -> Result<usize> {
    let completion = completions.take().ok_or(EAGAIN)?;
    let Completed::Receive(frame) = connection.complete(completion)? else {
        return Err(EAGAIN);
    };
    #[cfg(wrong = "read_after_reposting")] // E0499 cannot borrow `*connection` as mutable more
    connection.post()?;
    let len = frame.head().len();
    #[cfg(wrong = "completion_used_twice")] // E0382 use of moved value: `completion`
    connection.complete(completion)?;
    connection.post()?;
    Ok(len)
}

fn complete(connection: &mut Conn, completions: &mut Completions<'_>) -> Result {
    let first = completions.take().ok_or(EAGAIN)?;
    #[cfg(wrong = "completions_out_of_order")] // E0499 cannot borrow `*completions` as mutable
    connection.complete(completions.take().ok_or(EAGAIN)?)?;
    Ok(connection.complete(first).map(drop)?)
}

fn send(connection: &mut Conn, mut bytes: Owned) -> Result {
    bytes.0.clear();
    let mut bytes = Arc::new(bytes, GFP_KERNEL)?;
    connection.stage_from(&[0], bytes.clone(), 0..1)?;
    connection.post()?;
    #[cfg(wrong = "write_while_sending")] // E0596 cannot borrow data in dereference of
    bytes.0.clear();
    Ok(())
}
