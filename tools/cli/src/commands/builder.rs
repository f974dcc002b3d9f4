//! `skelf builder`, and the tenant's side of it.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::num::NonZeroUsize;

use anyhow::{Context as _, Result, anyhow, ensure};
use skelf_builder::Source;
use skelf_builder::service::{self, Service, Standing};
use skelf_client::{Admin, Credential};
use skelf_control::{BuilderKey, Request};
use skelf_wire::Role;

use crate::context::Context;
use crate::remote::{Remote, ask, is_silence};
use crate::signals::Stop;
use crate::terminal::print_line;

#[derive(clap::Args)]
pub struct Builder {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value_t = Ipv4Addr::LOCALHOST)]
    bind: Ipv4Addr,
    /// The UDP port [default: the one below the server's management port]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// How many builds may run at once
    #[arg(long, value_name = "N", default_value = "2")]
    jobs: NonZeroUsize,
}

impl Builder {
    pub fn run(self, context: &Context) -> Result<()> {
        let (home, mut remote) = (context.home()?, context.remote()?);
        remote.operated_server()?;
        let key = home.builder_key()?;
        ensure!(
            remote.info()?.builders.contains(&key),
            "the server does not trust this builder's key: add {key} to its skelf.toml"
        );
        let port = self
            .port
            .map_or_else(|| usual_address(&remote.address).map(|usual| usual.port()), Ok)?;
        let socket = UdpSocket::bind((self.bind, port))
            .with_context(|| format!("cannot listen on {}:{port}", self.bind))?;
        let service = Service {
            builder: super::extension::builder()?,
            secret: home.builder_secret()?,
            jobs: self.jobs.get(),
        };
        service.builder.prepare()?;

        let (stop, mut seed) = (Stop::install()?, [0; 32]);
        File::open("/dev/urandom")?.read_exact(&mut seed)?;
        print_line(format!(
            "ready: building on {} for the tenants of {}",
            socket.local_addr()?,
            remote.address
        ))?;
        let vouch = |&claim: &_, &public: &_| match ask!(remote, Request::Vouch { claim, public } => Caller)
        {
            Ok(Some((tenant, Role::Deploy))) => Standing::Deployer(tenant),
            Ok(Some(_)) => Standing::DataOnly,
            Ok(None) => Standing::Deployer("the operator".into()),
            Err(error) => {
                eprintln!("turned a caller away: {error:#}");
                Standing::Unknown
            }
        };
        Ok(service.serve(&socket, seed, || stop.requested(), vouch, |line| eprintln!("{line}"))?)
    }
}

fn usual_address(server: &str) -> Result<SocketAddrV4> {
    let server = skelf_client::resolve(server)?;
    Ok(SocketAddrV4::new(*server.ip(), server.port().wrapping_sub(1)))
}

/// Has the operator's service build `source`, unless this user can sign for the server.
pub fn build_for_tenant(
    context: &Context,
    remote: &mut Remote,
    named: Option<&str>,
    source: &Source,
) -> Result<Option<Vec<u8>>> {
    let Some(credential) = remote.credential().cloned() else { return Ok(None) };
    let (trusted, home) = (remote.info()?.builders, context.home()?);
    if named.is_none()
        && home.path("builder.key").exists()
        && trusted.contains(&home.builder_key()?)
    {
        return Ok(None);
    }
    let address = match named.or(credential.builder.as_deref()) {
        Some(address) => address.to_owned(),
        None => usual_address(&remote.address)?.to_string(),
    };
    eprintln!("building {} at {address}", source.name());
    let reply = exchange(context, &credential, &address, &trusted, source).with_context(|| {
        format!("no build from {address}; a tenant's source is built by the operator's `skelf builder`, which --builder can name")
    })?;
    Ok(Some(service::decode_reply(&reply)?))
}

/// The source goes only to a service that holds one of the signing keys that the server trusts.
fn exchange(
    context: &Context,
    credential: &Credential,
    address: &str,
    trusted: &[BuilderKey],
    source: &Source,
) -> Result<Vec<u8>> {
    let mut reply = Err(anyhow!("the server trusts no builder"));
    for fingerprint in trusted.iter().filter_map(service::fingerprint) {
        let mut builder =
            Admin::connect_with(address, credential, Some(fingerprint.0), context.timeout)?;
        reply = builder.exchange(service::encode_request(source), true).map_err(Into::into);
        if reply.as_ref().map_or_else(is_silence, |_| true) {
            break;
        }
    }
    reply
}
