//! Reading every message's header, which is most of a start.

use std::{io, rc::Rc, sync::mpsc::sync_channel, thread};

use atmiq_engine::Record;

use super::{Connection, pages::Pages};
use crate::{
    Result,
    disk::File,
    rows::{Table, damaged, decode},
};

/// From this size of database on, one thread reads and checks rows while another indexes them.
const WORTH_A_THREAD: u64 = 16 << 20;
const ROWS_PER_RUN: usize = 512;
const RUNS_AHEAD: usize = 8;

type Visit<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

/// A damaged row is passed on as such. Damage to the tree that holds the rows is an error.
pub(super) fn load(db: &Connection, visit: Visit) -> Result<()> {
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = 'message'";
    let root = db.query_row(sql, [], |row| row.get(0))?;
    let database = db.files().database();
    match database.in_use()? < WORTH_A_THREAD {
        true => walk(database.as_file(), root, visit),
        false => walk_ahead(database.as_file(), root, visit),
    }
}

fn walk_ahead(file: &dyn File, root: u32, visit: Visit) -> Result<()> {
    let (sender, runs) = sync_channel(RUNS_AHEAD);
    let read = move || {
        let mut run = Vec::new();
        let send = |run| (sender.send(run)).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
        walk(file, root, &mut |record| {
            run.push(record);
            if run.len() == ROWS_PER_RUN {
                send(std::mem::replace(
                    &mut run,
                    Vec::with_capacity(ROWS_PER_RUN),
                ))?;
            }
            Ok(())
        })?;
        Ok(send(run)?)
    };
    thread::scope(|scope| {
        let reader = thread::Builder::new().spawn_scoped(scope, read)?;
        runs.into_iter().flatten().try_for_each(visit)?;
        reader.join().expect("the thread has not panicked")
    })
}

fn walk(file: &dyn File, root: u32, visit: Visit) -> Result<()> {
    let mut pages = Pages::new(Some(file), None)?;
    let (failure, mut last) = (Rc::clone(&pages.failure), None);
    // A row that the disk failed to give is not damaged.
    let check_reads = || failure.take().map_or(Ok(()), Err);
    let unreadable = pages.walk(root, &mut |row| {
        check_reads()?;
        let record = decode::loaded(Table::Message, row)?;
        if let Record::Message(header) = &record
            && last.replace(header.serial) >= Some(header.serial)
        {
            return Err(damaged("its rows are out of order"));
        }
        visit(record)
    })?;
    check_reads()?;
    match unreadable.first().copied().or(pages.irregular) {
        Some(page) => Err(damaged(format!("page {page} is malformed"))),
        None => Ok(()),
    }
}
