//! Who may send what.

use alloc::format;
use alloc::sync::Arc;

use skelf_control::channel::Grant;
use skelf_control::{Claim, PublicKey, Request, SecretKey};
use skelf_engine::{Error, Store, Tenant};
use skelf_loader::Artifact;
use skelf_wire::{ErrorCode, Role};

/// Every request but a push fits in this.
const SMALL_REQUEST_BYTES: usize = 4096;
/// The operators' account in the channel. Tenants' are their ids, which start at 1.
const OPERATORS: u64 = 0;

/// A caller as it stands now.
pub enum Caller {
    Operator,
    Tenant(Arc<Tenant>, Role),
}

/// Checks that `public`, which a client has proved it holds, is the key that it claims.
pub fn authenticate(
    store: &Store,
    operators: &[PublicKey],
    claim: &Claim,
    public: &PublicKey,
) -> Option<Grant<Claim>> {
    let (account, pushes) = match *claim {
        Claim::Operator => operators.contains(public).then_some((OPERATORS, true))?,
        Claim::Tenant { tenant, key } => {
            let key = store.tenant(tenant)?.key(key)?;
            (SecretKey::of_tenant(&key.secret.0).public() == *public)
                .then_some((tenant, key.role == Role::Deploy))?
        }
    };
    let max_request = SMALL_REQUEST_BYTES + if pushes { Artifact::MAX_BYTES } else { 0 };
    Some(Grant { who: *claim, account, max_request })
}

impl Caller {
    /// Looks up an authenticated claim again, since its key may have gone. Ids are never reused.
    pub fn find(store: &Store, claim: &Claim) -> Result<Self, Error> {
        let Claim::Tenant { tenant, key } = *claim else { return Ok(Self::Operator) };
        let found = store
            .tenant(tenant)
            .and_then(|tenant| Some(Self::Tenant(tenant.clone(), tenant.key(key)?.role)));
        found.ok_or(Error::new(ErrorCode::Denied, "the key has been revoked"))
    }

    /// The only tenant that it may see, if it is not an operator.
    pub fn only(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::Tenant(tenant, _) => Some(tenant.name()),
        }
    }

    /// The refusal is the same whether or not another tenant exists.
    pub fn authorize(&self, request: &Request) -> Result<(), Error> {
        let Self::Tenant(own, role) = self else { return Ok(()) };
        let denied = |why| Err(Error::new(ErrorCode::Denied, why));
        // No wildcard, so that a new request does not compile until it has a rule.
        let (needs, tenant) = match request {
            Request::Info | Request::ListTenants => (Role::Data, None),
            Request::Stats { tenant } => (Role::Data, tenant.as_ref()),
            Request::ListExtensions { tenant } | Request::Fetch { tenant, .. } => {
                (Role::Data, Some(tenant))
            }
            Request::ListKeys { tenant }
            | Request::Push { tenant, .. }
            | Request::RemoveExtension { tenant, .. }
            | Request::Rollback { tenant, .. }
            | Request::Logs { tenant, .. } => (Role::Deploy, Some(tenant)),
            Request::AddTenant { .. }
            | Request::SetTenant { .. }
            | Request::RemoveTenant { .. }
            | Request::AddKey { .. }
            | Request::RevokeKey { .. }
            | Request::Snapshot
            | Request::Shutdown
            | Request::Vouch { .. } => return denied("only an operator's key may do that".into()),
        };
        if tenant.is_some_and(|tenant| tenant != own.name()) {
            denied(format!("this key reaches only the tenant {:?}", own.name()))
        } else if *role < needs {
            denied("this key is for data only; that needs a key that may deploy".into())
        } else {
            Ok(())
        }
    }
}
