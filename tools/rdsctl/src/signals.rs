// SPDX-License-Identifier: GPL-2.0

//! The signals that ask a command to stop.

/// Makes SIGINT and SIGTERM count in [`rds::signal::caught`] rather than kill.
pub fn catch_stop_signals() -> std::io::Result<()> {
    rds::signal::catch(libc::SIGINT, false)?;
    rds::signal::catch(libc::SIGTERM, false)
}
