//! TCP connections of their own between ranks.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Instant;

use super::tcp::{AuthListener, call};
use super::{Network, Ranks, random_word};
use crate::error::{Error, Result};
use crate::flag::TIMEOUT_ASIDE;

impl Ranks {
    /// All ranks call this together, each with its partner, and get a non-blocking stream.
    ///
    /// Under `--listen`, rank 0's partner comes through the one port. Any other pair opens a port
    /// for the moment, since a detour through rank 0 would measure the wrong path.
    pub(crate) fn connect_pair(&self, partner: u32) -> Result<TcpStream> {
        let star = match &self.world.network {
            Network::Tcp(star) => Some(star),
            _ => None,
        };
        let key = self.broadcast(&random_word()?)? + star.map_or("", |star| &star.token);
        let outward = star.and_then(|star| star.outward_address());
        let theirs = self.swap_with(partner, outward)?;
        let is_reachable = |address: Option<IpAddr>| !address.is_some_and(|ip| ip.is_loopback());
        let answers = match (is_reachable(outward), is_reachable(theirs)) {
            (here, there) if here != there && self.rank().min(partner) > 0 => here,
            _ => self.rank() < partner,
        };
        let main_port = star.and_then(|star| star.listener.as_ref());
        let own_port = (answers && main_port.is_none()).then(|| self.own_port(partner, outward));
        let own_port = self.agree(own_port.transpose())?;
        let invitation =
            self.swap_with(partner, own_port.as_ref().map(|(_, address)| address.clone()))?;

        let deadline = Instant::now() + self.timeout;
        let stream = match main_port.or(own_port.as_ref().map(|(listener, _)| listener)) {
            Some(listener) => {
                listener.admit(&key, deadline, &|| self.check_alive()).and_then(|stream| {
                    stream.ok_or_else(|| {
                        Error::failed(format!("it did not connect in time{TIMEOUT_ASIDE}"))
                    })
                })
            }
            None => {
                let address = invitation.or(star.map(|star| star.root_address.clone()));
                call(&address.unwrap_or_default(), None, &key, deadline, &|| self.check_alive())
            }
        };
        let failed = |error: Error| error.within(format!("connecting to {}", self.name(partner)));
        stream.map_err(|error| self.give_up(failed(error)))
    }

    /// A port on no more interfaces than the partner needs, and the address by which to call it.
    fn own_port(&self, partner: u32, outward: Option<IpAddr>) -> Result<(AuthListener, String)> {
        let [own, other] = [self.rank(), partner].map(|rank| &self.members()[rank as usize]);
        let loopback = own.shares_loopback_with(other).then_some(Ipv4Addr::LOCALHOST.into());
        if let Some(ip) = outward.or(loopback) {
            let listener = AuthListener::open(&SocketAddr::new(ip, 0).to_string())?;
            let address = listener.address.to_string();
            return Ok((listener, address));
        }
        let listener = AuthListener::open_everywhere(0)?;
        let address = format!("{}:{}", own.host, listener.address.port());
        Ok((listener, address))
    }
}

/// Where a rank takes connections from ranks with higher numbers. One that fails costs no other.
pub(crate) struct Listener {
    ranks: Ranks,
    /// `None` where the port that the ranks joined at serves.
    own: Option<AuthListener>,
    secret: String,
}

impl Listener {
    /// All ranks call it together. The inner error is this rank's alone.
    pub(crate) fn open(ranks: &Ranks) -> Result<Result<Self>> {
        let mut secret = ranks.broadcast(&random_word()?)?;
        let own = match &ranks.world.network {
            Network::Tcp(star) => {
                secret += &star.token;
                star.outward_address()
                    .map(|ip| AuthListener::open(&SocketAddr::new(ip, 0).to_string()))
            }
            _ => Some(AuthListener::open_everywhere(0)),
        };
        Ok(own.transpose().map(|own| Self { ranks: ranks.clone(), own, secret }))
    }

    /// What a caller needs. `None` is the address at which it joined rank 0.
    pub(crate) fn address(&self) -> Option<String> {
        let (address, host) = (self.own.as_ref()?.address, crate::os::host_name());
        Some(if address.ip().is_unspecified() {
            format!("{host}:{}", address.port())
        } else {
            address.to_string()
        })
    }

    /// The address that carries this rank's control connections, unless MPI does.
    pub(crate) fn local_address(&self) -> Option<IpAddr> {
        let Network::Tcp(star) = &self.ranks.world.network else { return None };
        let addresses =
            star.streams().filter_map(|stream| Some(stream.local_addr().ok()?.ip().to_canonical()));
        addresses.min_by_key(IpAddr::is_loopback)
    }

    /// Connects to `partner`, which does the same with the same `number`, and gave its `address`.
    pub(crate) fn connect(
        &self,
        partner: u32,
        address: Option<&str>,
        number: u32,
        deadline: Instant,
    ) -> Result<TcpStream> {
        let key = format!("{} {number}", self.secret);
        let star = match &self.ranks.world.network {
            Network::Tcp(star) => Some(star),
            _ => None,
        };
        let listener = self.own.as_ref().or(star.and_then(|star| star.listener.as_ref()));
        let Some(listener) = listener.filter(|_| self.ranks.rank() < partner) else {
            let address = address.or(star.map(|star| &*star.root_address)).unwrap_or_default();
            return call(address, None, &key, deadline, &|| Ok(())).map_err(|error| match error {
                Error::Interrupted => error,
                _ if Instant::now() >= deadline => {
                    Error::failed(format!("no connection to {address} came about"))
                }
                _ => Error::failed(error.to_string()),
            });
        };
        listener
            .admit(&key, deadline, &|| Ok(()))?
            .ok_or_else(|| Error::failed("no connection came about"))
    }
}
