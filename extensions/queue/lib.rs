//! Job queues with delays and at-least-once delivery: a job that is taken but not acknowledged comes
//! back when its lease ends.

use skelf_sdk::{Db, Result, SortedSet, cast};

/// A set for each queue. A member is a job's id, big-endian, and its score is when it is next due.
const SCHEDULES: u64 = 10;
/// "QUEUE" -> the last id given, and "QUEUE ID" -> a payload
const JOBS: u64 = 11;

/// `QUEUE DELAY_MS PAYLOAD`: adds a job, and replies with its id.
pub async fn push(db: &Db) -> Result<()> {
    let ([queue, delay_ms], payload) = db.words_and_rest()?;
    let id = match db.get(JOBS, queue.as_bytes()).await? {
        Some(last) => cast::view::<u64>(&last)? + 1,
        None => 1,
    };
    db.set(JOBS, queue.as_bytes(), cast::bytes(&id)).await?;
    db.set(JOBS, &job_key(queue, id), payload).await?;
    schedule(db, queue)?.insert(&id.to_be_bytes(), after(db, delay_ms)?).await?;
    db.resp_text(id)
}

/// `QUEUE LEASE_MS`: replies `ID PAYLOAD` for the job that has been due longest, or with nothing.
pub async fn take(db: &Db) -> Result<()> {
    let [queue, lease_ms] = db.words()?;
    let (schedule, due_again) = (schedule(db, queue)?, after(db, lease_ms)?);
    let Some(job) = schedule.first().await?.filter(|job| job.score as u64 <= db.now_ms()) else {
        return Ok(());
    };
    schedule.insert(&job.member, due_again).await?;
    let id = u64::from_be_bytes(job.member[..].try_into()?);
    db.resp_text(format!("{id} "))?;
    db.resp(&db.get(JOBS, &job_key(queue, id)).await?.ok_or("the job has no payload")?)
}

/// `QUEUE ID`: finishes a job. Replies `1`, or `0` if it was already finished.
pub async fn ack(db: &Db) -> Result<()> {
    let [queue, id] = db.words()?;
    let id: u64 = id.parse()?;
    schedule(db, queue)?.remove(&id.to_be_bytes()).await?;
    db.resp_text(u8::from(db.delete(JOBS, &job_key(queue, id)).await?))
}

/// `QUEUE`: replies with the number of unfinished jobs.
pub async fn len(db: &Db) -> Result<()> {
    let [queue] = db.words()?;
    db.resp_text(schedule(db, queue)?.len().await?)
}

fn schedule<'a>(db: &'a Db, queue: &str) -> Result<SortedSet<'a>> {
    SortedSet::new(db, SCHEDULES, queue.as_bytes())
}

fn job_key(queue: &str, id: u64) -> Vec<u8> {
    format!("{queue} {id}").into_bytes()
}

fn after(db: &Db, delay_ms: &str) -> Result<i64> {
    Ok(db.now_ms().saturating_add(delay_ms.parse()?).try_into()?)
}
