//! One server, reached as its operator or as one of its tenants.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use skelf_client::{Admin, Client, Config, Credential};
use skelf_control::{Fingerprint, Identity, Request, Response, ServerInfo, Setting, TenantInfo};
use skelf_wire::{ErrorCode, Role};

use crate::home::{Home, LOCAL, Profile, tenant_file};

/// Sends a management request, and takes the content of the response that it calls for.
macro_rules! ask {
    ($remote:expr, $request:expr => $variant:ident) => {
        $remote.request($request).and_then(|response| match response {
            skelf_control::Response::$variant(content) => Ok(content),
            _ => Err(anyhow::anyhow!("the server's answer does not fit the request")),
        })
    };
}
pub(crate) use ask;

enum Access {
    Operator { home: Home, server_key: Fingerprint, local: bool },
    Tenant(Box<Credential>),
}

pub struct Remote {
    /// The management address.
    pub address: String,
    access: Access,
    timeout: Duration,
    admin: Option<Admin>,
}

impl Remote {
    pub fn of_profile(home: &Home, name: &str, timeout: Duration) -> Result<Self> {
        Ok(match home.profile(name)? {
            Profile::Tenant { credential } => Self::of_credential(credential.parse()?, timeout),
            Profile::Operator { address, server_key } => {
                let access =
                    Access::Operator { home: home.clone(), server_key, local: name == LOCAL };
                Self { address, access, timeout, admin: None }
            }
        })
    }

    pub fn of_credential_file(path: &Path, timeout: Duration) -> Result<Self> {
        Ok(Self::of_credential(load_credential(path)?, timeout))
    }

    fn of_credential(credential: Credential, timeout: Duration) -> Self {
        let (address, access) = (credential.address.clone(), Access::Tenant(Box::new(credential)));
        Self { address, access, timeout, admin: None }
    }

    /// The tenant's credential, unless this is the operator.
    pub fn credential(&self) -> Option<&Credential> {
        match &self.access {
            Access::Operator { .. } => None,
            Access::Tenant(credential) => Some(credential),
        }
    }

    pub fn own_tenant(&self) -> Option<&str> {
        self.credential().map(|credential| credential.tenant.as_str())
    }

    /// The home, if this is the server that `run` or `serve` started in it.
    pub fn local_home(&self) -> Option<&Home> {
        match &self.access {
            Access::Operator { home, local: true, .. } => Some(home),
            _ => None,
        }
    }

    /// The pinned fingerprint, for a command that only an operator may run.
    pub fn operated_server(&self) -> Result<Fingerprint> {
        match self.access {
            Access::Operator { server_key, .. } => Ok(server_key),
            Access::Tenant(_) => bail!("this needs the operator's key, not a tenant's credential"),
        }
    }

    pub fn connect_admin(&self) -> Result<Admin> {
        let (identity, pinned) = match &self.access {
            Access::Tenant(credential) => (Identity::from(&**credential), credential.server_key),
            Access::Operator { home, server_key, .. } => {
                (Identity::Operator(home.operator_key()?), Some(server_key.0))
            }
        };
        Ok(Admin::connect_with(&self.address, identity, pinned, self.timeout)?)
    }

    /// Sends a management request. A refusal is an error.
    pub fn request(&mut self, request: Request) -> Result<Response> {
        self.check_running()?;
        let mut admin = self.admin.take().map_or_else(|| self.connect_admin(), Ok)?;
        let response = admin.request(&request);
        self.admin = Some(admin);
        Ok(response?)
    }

    /// Spares the wait for an answer when the home's own server is known to have stopped.
    fn check_running(&self) -> Result<()> {
        if self.address.starts_with("127.")
            && self.local_home().is_some_and(|home| !home.has_server())
        {
            let why =
                format!("nothing runs at {}; start `skelf run` or `skelf serve`", self.address);
            return Err(skelf_client::Error::new(ErrorCode::Unreachable, why).into());
        }
        Ok(())
    }

    pub fn info(&mut self) -> Result<ServerInfo> {
        ask!(self, Request::Info => Info)
    }

    pub fn snapshot(&mut self) -> Result<()> {
        self.request(Request::Snapshot).map(drop)
    }

    pub fn tenants(&mut self) -> Result<Vec<TenantInfo>> {
        ask!(self, Request::ListTenants => Tenants)
    }

    pub fn tenant(&mut self, name: &str) -> Result<Option<TenantInfo>> {
        Ok(self.tenants()?.into_iter().find(|tenant| tenant.name == name))
    }

    pub fn set_tenant(&mut self, name: &str, settings: Vec<Setting>) -> Result<TenantInfo> {
        ask!(self, Request::SetTenant { tenant: name.into(), settings } => Tenant)
    }

    pub fn remove_tenant(&mut self, name: &str) -> Result<()> {
        self.request(Request::RemoveTenant { tenant: name.into() })?;
        if let Access::Operator { home, server_key, .. } = &self.access {
            // There is one only if this home has used the tenant's records.
            let _ = home.remove(&credential_file(server_key, name));
        }
        Ok(())
    }

    /// Makes a key, as the operator.
    pub fn add_key(&mut self, tenant: &str, role: Role) -> Result<Credential> {
        let server_key = self.operated_server()?;
        let request = Request::AddKey { tenant: tenant.into(), role };
        let Response::Key { tenant_id, key, secret } = self.request(request)? else {
            bail!("the server's answer does not fit the request");
        };
        Ok(Credential {
            address: self.address.clone(),
            server_key: Some(server_key.0),
            tenant: tenant.into(),
            tenant_id,
            key_id: key.id,
            secret: secret.0,
            builder: None,
        })
    }

    /// Refuses a tenant that is only the partial copy of an unfinished move.
    pub fn check_not_arriving(&self, tenant: &str) -> Result<()> {
        if let Access::Operator { home, server_key, .. } = &self.access {
            ensure!(
                !home.path(move_file(server_key, tenant)).exists(),
                "tenant {tenant:?} is being moved to this server; run `skelf tenant move` again to finish"
            );
        }
        Ok(())
    }

    /// Connects to a tenant's records. The operator does so with a data key that the home keeps.
    pub fn client(&mut self, tenant: &str) -> Result<Client> {
        let (home, file) = match &self.access {
            Access::Operator { home, server_key, .. } => {
                (home.clone(), credential_file(server_key, tenant))
            }
            Access::Tenant(credential) => {
                ensure!(
                    credential.tenant == tenant,
                    "the credential is for tenant {:?} only",
                    credential.tenant
                );
                return self.connect(credential);
            }
        };
        self.check_not_arriving(tenant)?;
        let mut refused = None;
        loop {
            let kept = home.read(&file)?.and_then(|text| text.parse::<Credential>().ok());
            if let Some(kept) = kept.filter(|kept| Some(kept.secret) != refused) {
                refused = Some(kept.secret);
                match self.connect(&Credential { address: self.address.clone(), ..kept }) {
                    // The key was revoked, or the tenant was removed and added again.
                    Err(error) if code(&error) == Some(ErrorCode::Denied) => {}
                    connected => return connected,
                }
            }
            // Commands that start together share one new key, since a tenant may hold only so many.
            let _only_maker = home.lock("credentials")?;
            let kept = home.read(&file)?.and_then(|text| text.parse::<Credential>().ok());
            if kept.is_none_or(|kept| Some(kept.secret) == refused) {
                let credential = self.add_key(tenant, Role::Data)?;
                home.write(&file, &credential.to_text())?;
                return self.connect(&credential);
            }
        }
    }

    pub fn connect(&self, credential: &Credential) -> Result<Client> {
        let config =
            Config { timeout: self.timeout, connect_timeout: self.timeout, ..Config::default() };
        self.check_running()?;
        Ok(Client::connect_with(credential, config)?)
    }
}

pub fn load_credential(path: &Path) -> Result<Credential> {
    Credential::load(path).context("cannot use the credential")
}

fn credential_file(server: &Fingerprint, tenant: &str) -> String {
    format!("credentials/{}.toml", tenant_file(server, tenant))
}

/// Where the home notes an unfinished move of `tenant` to `server`.
pub fn move_file(server: &Fingerprint, tenant: &str) -> String {
    format!("moves/{}.json", tenant_file(server, tenant))
}

/// The stable code behind an error, if it has one.
pub fn code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().map(skelf_client::Error::code)
}

/// Whether the server failed to answer, as opposed to refusing.
pub fn is_silence(error: &anyhow::Error) -> bool {
    use ErrorCode::{ConnectionLost, OutcomeUnknown, Unreachable};
    matches!(code(error), Some(Unreachable | ConnectionLost | OutcomeUnknown))
}
