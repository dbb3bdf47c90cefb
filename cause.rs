// SPDX-License-Identifier: GPL-2.0

//! Why a link, or an attempt at one, has ended.

use crate::{
    kapi::rdma::{Failure, Fault},
    proto::Violation,
};
use core::fmt;
use kernel::prelude::*;

/// What happened, as the layer that saw it knows it.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// The CM said so.
    Cm(Failure),
    /// A verb or an allocation failed.
    Local(Error),
    /// A work request failed.
    Request(Fault),
    /// The other side broke the protocol.
    Peer(Violation),
    /// The module itself decided so.
    Ours(Reason),
}

macro_rules! reasons {
    ($($variant:ident = $value:literal, $name:literal, $words:literal;)*) => {
        /// A cause as an operator is told it. The values are those of `docs/status-interface.md`.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Reason {
            $($variant = $value,)*
        }

        impl Reason {
            /// For traces.
            pub(crate) fn name(self) -> &'static CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            fn words(self) -> &'static str {
                match self {
                    $(Self::$variant => $words,)*
                }
            }
        }
    };
}

reasons! {
    NoRoute = 1, c"no_route", "no route";
    Unreachable = 2, c"unreachable", "the address does not answer";
    NotListening = 3, c"not_listening", "nothing listening";
    Rejected = 4, c"rejected", "rejected";
    TimedOut = 5, c"timed_out", "timed out";
    Silent = 6, c"silent", "the peer went silent";
    DeviceRemoved = 7, c"device_removed", "device removed";
    NoDevice = 8, c"no_device", "the local address is on no RDMA device";
    AddressMoved = 9, c"address_moved", "the address moved";
    Disconnected = 10, c"disconnected", "disconnected";
    Broken = 11, c"broken", "the connection broke";
    Violation = 12, c"violation", "the peer broke the protocol";
    Denied = 13, c"denied", "access to a remote region was denied";
    Renewed = 14, c"renewed", "renewed for refused messages";
    Reset = 15, c"reset", "reset by the administrator";
    LocalError = 16, c"local_error", "local error";
    Recalled = 17, c"recalled", "dropped to free the buffers of a closed socket";
    PortDown = 18, c"port_down", "the local port is down";
    DeviceFailed = 19, c"device_failed", "the device has had a fatal error";
}

impl Reason {
    /// Whether a cut in the path, or an address that is missing, can be behind it.
    pub(crate) fn may_be_the_path(self) -> bool {
        use Reason::*;
        matches!(
            self,
            NoRoute | Unreachable | TimedOut | Silent | NoDevice | AddressMoved | Broken | PortDown
        )
    }

    /// Whether this outage of our own device or port is what is behind `other`.
    pub(crate) fn explains(self, other: Self) -> bool {
        use Reason::*;
        matches!(other, Disconnected | Broken | NoDevice)
            || (self != DeviceRemoved && matches!(other, NoRoute | Unreachable | TimedOut | Silent))
    }
}

impl Cause {
    pub(crate) fn reason(self) -> Reason {
        match self {
            Self::Cm(Failure::NoRoute) => Reason::NoRoute,
            Self::Cm(Failure::NoNeighbour) => Reason::Unreachable,
            Self::Cm(Failure::NoListener) => Reason::NotListening,
            Self::Cm(Failure::Rejected) => Reason::Rejected,
            Self::Cm(Failure::NoAnswer) => Reason::TimedOut,
            Self::Cm(Failure::NoDevice) => Reason::NoDevice,
            Self::Cm(Failure::Disconnected) => Reason::Disconnected,
            Self::Cm(Failure::AddressMoved) => Reason::AddressMoved,
            Self::Cm(Failure::ConnectError) => Reason::Broken,
            Self::Local(error) => {
                Failure::behind(error).map_or(Reason::LocalError, |it| Self::Cm(it).reason())
            }
            Self::Request(Fault::Denied) => Reason::Denied,
            Self::Request(_) => Reason::Broken,
            Self::Peer(_) => Reason::Violation,
            Self::Ours(reason) => reason,
        }
    }

    /// The positive errno behind it, or 0.
    pub(crate) fn errno(self) -> u32 {
        match self {
            Self::Local(error) => error.to_errno().unsigned_abs(),
            _ => 0,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.reason()) {
            (Self::Peer(violation), _) => f.write_str(violation.describe()),
            (Self::Local(error), Reason::LocalError) => write!(f, "local error {error:?}"),
            (_, reason) => f.write_str(reason.words()),
        }
    }
}

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        Self::Ours(reason)
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<Fault> for Cause {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unreceivable => Self::Peer(Violation::Unreceivable),
            fault => Self::Request(fault),
        }
    }
}

impl From<Violation> for Cause {
    fn from(violation: Violation) -> Self {
        Self::Peer(violation)
    }
}
