//! YCSB+T's closed economy: money moves between numbered accounts, and the total never changes.

use skelf_sdk::{Db, ReadBuf, Result, cast};

const ACCOUNTS: u64 = 2;

/// `FIRST COUNT BALANCE`: opens `COUNT` accounts, numbered from `FIRST`.
pub async fn open(db: &Db) -> Result<()> {
    let [first, count, balance] = db.words()?;
    let keys = accounts(first, count)?;
    if db.multiget(ACCOUNTS, &keys).await?.iter().any(Option::is_some) {
        return Err("the account is already open".into());
    }
    let balance: u64 = balance.parse()?;
    for key in &keys {
        db.set(ACCOUNTS, key, cast::bytes(&balance)).await?;
    }
    Ok(())
}

/// `FROM TO AMOUNT`: moves money, and replies with the two new balances.
pub async fn transfer(db: &Db) -> Result<()> {
    let [from, to, amount] = db.words()?.map(str::parse::<u64>);
    let (from, to, amount) = (from?.to_le_bytes(), to?.to_le_bytes(), amount?);
    if from == to {
        return Err("a transfer takes two accounts".into());
    }
    let found = db.multiget(ACCOUNTS, [from, to]).await?;
    let payer = money(&found[0])?.checked_sub(amount).ok_or("insufficient funds")?;
    let payee = money(&found[1])?.checked_add(amount).ok_or("the balance overflows")?;
    db.set(ACCOUNTS, &from, cast::bytes(&payer)).await?;
    db.set(ACCOUNTS, &to, cast::bytes(&payee)).await?;
    db.resp_text(format!("{payer} {payee}"))
}

/// `ACCOUNT`: replies with its balance.
pub async fn balance(db: &Db) -> Result<()> {
    let [account] = db.words()?;
    db.resp_text(money(&db.get(ACCOUNTS, &account.parse::<u64>()?.to_le_bytes()).await?)?)
}

/// `FIRST COUNT`: replies with the sum of those balances, all read at one instant.
pub async fn total(db: &Db) -> Result<()> {
    let [first, count] = db.words()?;
    let mut total = 0u128;
    for account in db.multiget(ACCOUNTS, accounts(first, count)?).await? {
        total += u128::from(money(&account)?);
    }
    db.resp_text(total)
}

fn accounts(first: &str, count: &str) -> Result<Vec<[u8; 8]>> {
    let (first, count): (u64, u16) = (first.parse()?, count.parse()?);
    let end = first.checked_add(count.into()).ok_or("the account number overflows")?;
    Ok((first..end).map(u64::to_le_bytes).collect())
}

fn money(account: &Option<ReadBuf>) -> Result<u64> {
    cast::view(account.as_ref().ok_or("no such account")?).copied()
}
