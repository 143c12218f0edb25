//! Payments that take effect once, and in order for each account, whatever is killed on the way.
//! `payments.sh` runs it so.
//!
//! ```sh
//! atmiq serve --config payments.toml &
//! payments work &       # as many as you like
//! payments send 100     # as often as you like
//! ```

use std::{env, process::exit, time::Duration};

use atmiq::{Client, Dequeue, ErrorKind, Fate, NewMessage, QueuePath, Rejection, Result, Selector};

const ACCOUNTS: i64 = 5;

/// Its amount is not a number.
const POISONED: i64 = 13;

/// It is for tomorrow, and is taken back.
const CANCELLED: i64 = 21;

/// It keeps no notes. The queue knows each payment by its header, and stores it once.
fn send(client: &mut Client, payments: &QueuePath, count: i64) -> Result<()> {
    for number in 1..=count {
        let amount = if number == POISONED { "ten" } else { "10" };
        let (account, mut payment) = (number % ACCOUNTS, NewMessage::new(amount));
        payment.content.headers.set("account", account)?;
        payment.content.headers.set("payment", number)?;
        if number != CANCELLED {
            client.enqueue(payments, payment)?;
            continue;
        }
        let sent = client.enqueue(payments, payment.delayed(Duration::from_secs(86_400)))?;
        let own = Dequeue::of(Selector::Id(sent.id));
        match client.transact(None, |client| client.dequeue(payments, own.clone())) {
            // An earlier run has cancelled it.
            Err(error) if error.kind() == ErrorKind::NoMessage => {}
            other => drop(other?),
        }
    }
    Ok(())
}

/// While it has a payment, no other worker gets one of that account.
fn work(client: &mut Client, payments: &QueuePath, ledger: &QueuePath) -> Result<()> {
    loop {
        client.begin(None)?;
        let payment = client.dequeue(payments, Dequeue::default().waiting())?;
        let header = |name| payment.content.headers.get(name).map(|it| it.to_string());
        let [account, number] = ["account", "payment"].map(|it| header(it).unwrap_or_default());
        let rejection = match String::from_utf8_lossy(&payment.content.data).parse::<u64>() {
            Err(_) => Rejection::new(Fate::Park, "the amount is not a number"),
            // These stand for a clearing house that is sometimes busy.
            Ok(_) if number.ends_with('7') && payment.failures < 2 => {
                Rejection::new(Fate::Retry, "the clearing house is busy")
            }
            Ok(amount) => {
                client.enqueue(
                    ledger,
                    NewMessage::new(format!("{account} {number} {amount}")),
                )?;
                client.commit()?;
                continue;
            }
        };
        client.reject(payments, payment.id, rejection)?;
        client.rollback()?;
    }
}

fn main() -> Result<()> {
    let (payments, ledger) = ("BANK/PAYMENTS".parse()?, "BANK/LEDGER".parse()?);
    let count = env::args().nth(2).and_then(|count| count.parse().ok());
    match (env::args().nth(1).as_deref(), count) {
        (Some("send"), Some(count)) => send(&mut Client::connect()?, &payments, count),
        (Some("work"), None) => work(&mut Client::connect()?, &payments, &ledger),
        _ => {
            eprintln!("usage: payments send COUNT, or payments work");
            exit(2)
        }
    }
}
