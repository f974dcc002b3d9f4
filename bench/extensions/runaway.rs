//! Endless loops, for the isolation rows.

use skelf_sdk::{Db, Result};

/// Never yields.
pub async fn spin(_db: &Db) -> Result<()> {
    loop {
        core::hint::black_box(());
    }
}

/// Yields for ever.
pub async fn polite(db: &Db) -> Result<()> {
    loop {
        db.yield_now().await;
    }
}
