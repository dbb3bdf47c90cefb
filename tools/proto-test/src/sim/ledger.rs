// SPDX-License-Identifier: GPL-2.0

//! The judge of delivery, which knows sockets and messages but nothing of the protocol.

/// One socket, from its opening to its closing or its host's restart.
pub(super) type Life = usize;

struct Entry {
    host: usize,
    from: Life,
    /// The socket that held the destination port when the message was sent.
    to: Option<Life>,
    delivered: bool,
}

struct SocketRecord {
    open: bool,
    /// For each sending host, the lowest message that may still come.
    next: [usize; super::world::MAX_HOSTS],
}

#[derive(Default)]
pub(super) struct Ledger {
    sockets: Vec<SocketRecord>,
    messages: Vec<Entry>,
}

impl Ledger {
    pub(super) fn opened(&mut self) -> Life {
        self.sockets.push(SocketRecord {
            open: true,
            next: Default::default(),
        });
        self.sockets.len() - 1
    }

    pub(super) fn closed(&mut self, socket: Life) {
        self.sockets[socket].open = false;
    }

    /// Names a new message. Names rise in the order of sending.
    pub(super) fn sent(&mut self, host: usize, from: Life, to: Option<Life>) -> usize {
        self.messages.push(Entry {
            host,
            from,
            to,
            delivered: false,
        });
        self.messages.len() - 1
    }

    pub(super) fn delivered(&mut self, id: usize, socket: Life) {
        let entry = &mut self.messages[id];
        let next = &mut self.sockets[socket].next[entry.host];
        assert!(id >= *next, "message {id} came twice or out of order");
        *next = id + 1;
        if entry.to.is_some_and(|to| self.sockets[to].open) {
            assert_eq!(
                entry.to,
                Some(socket),
                "message {id} reached the wrong socket"
            );
        }
        entry.delivered = true;
    }

    pub(super) fn acknowledged(&self, id: usize) {
        assert!(
            !self.is_owed(&self.messages[id]),
            "message {id} was acknowledged but lost"
        );
    }

    /// The first message between two open sockets that has not arrived.
    pub(super) fn missing(&self) -> Option<usize> {
        self.messages.iter().position(|entry| self.is_owed(entry))
    }

    fn is_owed(&self, entry: &Entry) -> bool {
        let is_open = |socket: Life| self.sockets[socket].open;
        !entry.delivered && is_open(entry.from) && entry.to.is_some_and(is_open)
    }
}
