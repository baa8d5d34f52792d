//! Reserves ports for servers that cannot be handed a socket, and so bind a port some time after it was chosen.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use super::{Error, failed};

/// This is below the ephemeral range, from which outgoing connections take their ports.
const RANGE: Range<u16> = 10_000..20_000;
const BLOCK: u16 = 64;

/// A block of ports that no other sandbox uses while this value exists.
pub struct Ports {
    /// Bound to the block's first port, which marks the block as taken.
    _lock: TcpListener,
    unused: Range<u16>,
}

fn bind(port: u16) -> Option<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
}

impl Ports {
    pub fn reserve() -> Result<Self, Error> {
        let try_block = |first| {
            let (lock, unused) = (bind(first)?, first + 1..first + BLOCK);
            unused.clone().all(|port| bind(port).is_some()).then_some(Self { _lock: lock, unused })
        };
        let block = RANGE.step_by(BLOCK.into()).find_map(try_block);
        block.ok_or_else(|| failed(format!("no {BLOCK} ports in a row are free on loopback in {RANGE:?}")))
    }

    pub fn take(&mut self) -> Result<u16, Error> {
        self.unused.next().ok_or_else(|| failed("there are too many clusters for one block of ports"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_sandboxes_that_start_together_share_no_port() {
        let (one, mut other) = (Ports::reserve().unwrap(), Ports::reserve().unwrap());
        assert!(!one.unused.contains(&other.take().unwrap()));
    }
}
