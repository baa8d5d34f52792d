//! Ports for servers that cannot be handed a socket, and so bind theirs some time after it was chosen.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use super::{Error, failed};

/// Below the range from which outgoing connections take theirs.
const RANGE: Range<u16> = 10_000..20_000;
const BLOCK: u16 = 64;

/// A block of ports that no other sandbox will choose from while this is held.
pub struct Ports {
    /// Bound to the block's first port.
    _claim: TcpListener,
    left: Range<u16>,
}

fn bind(port: u16) -> Option<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
}

impl Ports {
    pub fn reserve() -> Result<Self, Error> {
        let claim = |first| {
            let (claim, left) = (bind(first)?, first + 1..first + BLOCK);
            left.clone().all(|port| bind(port).is_some()).then_some(Self { _claim: claim, left })
        };
        let block = RANGE.step_by(BLOCK.into()).find_map(claim);
        block.ok_or_else(|| failed(format!("no {BLOCK} ports in a row are free on loopback in {RANGE:?}")))
    }

    pub fn take(&mut self) -> Result<u16, Error> {
        self.left.next().ok_or_else(|| failed("there are too many clusters for one block of ports"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_sandboxes_that_start_together_share_no_port() {
        let (one, mut other) = (Ports::reserve().unwrap(), Ports::reserve().unwrap());
        assert!(!one.left.contains(&other.take().unwrap()));
    }
}
