//! `$SKELF_HOME`: the user's keys, the servers that they know, and a local server's data.
//!
//! ```text
//! operator.key, builder.key   private keys, made on first use
//! profiles/NAME.json          a server's address and fingerprint, or a tenant's credential
//! profile                     the name of the profile in use
//! credentials/                tenant keys that the operator's own commands use
//! moves/                      how far each unfinished `tenant move` got
//! data/, data.img, run/       the files of `serve` and of `run`
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skelf_control::{BuilderKey, Fingerprint, SecretKey};

/// The profile that `run` and `serve` write.
pub const LOCAL: &str = "local";
const FORMAT: u32 = 1;
const SERVER_LOCK: &str = "server";

/// How to reach a server, and as whom.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// With `operator.key`.
    Operator { address: String, server_key: Fingerprint },
    /// With the text of a credential file.
    Tenant { credential: String },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    /// `$SKELF_HOME`, or else `skelf` in the XDG data folder.
    pub fn find() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        variable("SKELF_HOME")
            .or_else(|| Some(variable("XDG_DATA_HOME")?.join("skelf")))
            .or_else(|| Some(std::env::home_dir()?.join(".local/share/skelf")))
            .map(Self)
            .context("cannot tell where to keep keys: set SKELF_HOME")
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    /// A folder in here, made if need be, that only this user can enter.
    pub fn folder(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.path(name);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    /// A file's text, or `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| self.path(name).display().to_string()),
        }
    }

    /// Replaces a file whole, on disk by the time this returns.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        self.folder(Path::new(name).parent().unwrap_or(Path::new("")))?;
        replace_file(&self.path(name), |file| Ok(file.write_all(text.as_bytes())?))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        fs::remove_file(self.path(name)).with_context(|| self.path(name).display().to_string())
    }

    /// Reads what [`Home::save`] wrote.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            let file: Versioned<serde_json::Value> = serde_json::from_str(&text)?;
            ensure!(file.version == FORMAT, "a newer release of Skelf wrote it");
            Ok(serde_json::from_value(file.content)?)
        };
        let content = self.read(name)?.map(parse).transpose();
        content.with_context(|| format!("cannot read {}", self.path(name).display()))
    }

    pub fn save(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(&Versioned { version: FORMAT, content })?;
        self.write(name, &(text + "\n"))
    }

    /// Waits until no other command holds the lock `name`. Dropping the file releases it.
    pub fn lock(&self, name: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        file.lock()?;
        Ok(file)
    }

    /// As [`Home::lock`], but gives `None` at once if the lock is held.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let file = self.lock_file(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Makes this process the home's only server, for as long as it holds the file.
    pub fn claim_server(&self) -> Result<File> {
        // `has_server` holds the lock for a moment, and a server that was killed for a little longer.
        for _ in 0..40 {
            if let Some(lock) = self.try_lock(SERVER_LOCK)? {
                return Ok(lock);
            }
            std::thread::sleep(std::time::Duration::from_millis(25));
        }
        bail!(
            "a server is already running on the files in {}: stop it with `skelf shutdown`, or \
             give this one another SKELF_HOME",
            self.0.display()
        )
    }

    /// Whether `run` or `serve` may be running here.
    pub fn has_server(&self) -> bool {
        !File::open(self.path("locks").join(SERVER_LOCK))
            .is_ok_and(|lock| lock.try_lock_shared().is_ok())
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.folder("locks")?.join(name);
        File::create(&path).with_context(|| format!("cannot create {}", path.display()))
    }

    /// The key that manages servers.
    pub fn operator_key(&self) -> Result<SecretKey> {
        self.key("operator.key")
    }

    /// The key that signs extensions.
    pub fn builder_secret(&self) -> Result<[u8; 32]> {
        Ok(*self.key("builder.key")?.as_bytes())
    }

    /// The public half of [`Home::builder_secret`].
    pub fn builder_key(&self) -> Result<BuilderKey> {
        Ok(BuilderKey(skelf_loader::public_key(&self.builder_secret()?)))
    }

    fn key(&self, name: &str) -> Result<SecretKey> {
        if !self.path(name).exists() {
            let _only_maker = self.lock("keys")?;
            if !self.path(name).exists() {
                let mut bytes = [0; 32];
                File::open("/dev/urandom")?.read_exact(&mut bytes)?;
                self.write(name, &(SecretKey::from_bytes(bytes).to_text() + "\n"))?;
            }
        }
        let key = self.read(name)?.unwrap_or_default().parse();
        key.with_context(|| format!("{} is damaged", self.path(name).display()))
    }

    pub fn profile(&self, name: &str) -> Result<Profile> {
        match self.load(&profile_file(name)?)? {
            Some(profile) => Ok(profile),
            None if name == LOCAL => bail!(
                "no server is known in {}: start one with `skelf run` or `skelf serve`, or name \
                 one with `skelf profile add`",
                self.0.display()
            ),
            None => bail!("there is no profile {name:?}; `skelf profile list` shows them"),
        }
    }

    pub fn profile_names(&self) -> Result<Vec<String>> {
        let files = fs::read_dir(self.folder("profiles")?)?.collect::<io::Result<Vec<_>>>()?;
        let name =
            |file: fs::DirEntry| Some(file.file_name().to_str()?.strip_suffix(".json")?.into());
        let mut names: Vec<String> = files.into_iter().filter_map(name).collect();
        names.sort();
        Ok(names)
    }

    pub fn current_profile(&self) -> Result<String> {
        Ok(self.read("profile")?.map_or(LOCAL.into(), |name| name.trim().into()))
    }

    pub fn use_profile(&self, name: &str) -> Result<()> {
        self.write("profile", &format!("{name}\n"))
    }
}

/// Where the profile `name` lives in the home.
pub fn profile_file(name: &str) -> Result<String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ensure!(
        plain && (1..=64).contains(&name.len()),
        "a profile's name has 1 to 64 letters, digits, dots, hyphens or underscores: {name:?}"
    );
    Ok(format!("profiles/{name}.json"))
}

/// A file name that stands for one tenant on one server, whatever characters its name holds.
pub fn tenant_file(server: &Fingerprint, tenant: &str) -> String {
    hex::encode(&Sha256::new().chain_update(server.0).chain_update(tenant).finalize()[..16])
}

/// Has `fill` write a private file, which replaces `path` only if that succeeds.
///
/// A device or a pipe, such as `/dev/stdout`, is written directly.
pub fn replace_file(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let failed = || format!("cannot write {}", path.display());
    if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return fill(&mut File::options().write(true).open(path).with_context(failed)?);
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().unwrap_or(&target);
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(failed)?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all().with_context(failed)?;
    draft.persist(&target).with_context(failed)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(failed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn commands_that_race_to_make_a_key_agree_on_one_private_file() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(&folder.path().join("new"));
        let keys = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| home.builder_secret().unwrap()))
                .map(|t| t.join().unwrap())
        });
        assert!(keys.iter().all(|key| *key == keys[0]));
        assert_eq!(fs::metadata(home.path("builder.key")).unwrap().permissions().mode() & 0o77, 0);
    }

    #[test]
    fn a_damaged_key_is_reported_and_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path());
        home.write("operator.key", "abc").unwrap();
        assert!(home.operator_key().unwrap_err().to_string().contains("operator.key is damaged"));
        assert_eq!(home.read("operator.key").unwrap().unwrap(), "abc");
    }

    #[test]
    fn a_failed_write_leaves_the_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backup");
        fs::write(&path, "old").unwrap();
        assert!(
            replace_file(&path, |file| file.write_all(b"new").map(|()| bail!("cut"))?).is_err()
        );
        assert_eq!(fs::read(&path).unwrap(), b"old");
    }

    #[test]
    fn a_profile_name_cannot_leave_its_folder() {
        assert!(profile_file("../operator").is_err() && profile_file("").is_err());
    }
}
