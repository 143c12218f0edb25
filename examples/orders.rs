//! Turns an order into an invoice, exactly once. With a daemon running:
//!
//! ```sh
//! cargo run --example orders
//! ```

use std::time::Duration;

use atmiq::{Client, Dequeue, NewMessage};

fn main() -> atmiq::Result<()> {
    let (orders, invoices) = ("QSPACE/ORDERS".parse()?, "QSPACE/INVOICES".parse()?);
    let mut client = Client::connect()?;
    client.enqueue(&orders, NewMessage::new("order 17"))?;

    // An error or a crash in here puts the order back, and no invoice appears.
    let invoice = client.transact(Some(Duration::from_secs(30)), |client| {
        let order = client.dequeue(&orders, Dequeue::default().waiting())?;
        let order = String::from_utf8_lossy(&order.content.data);
        let invoice = format!("invoice for {order}");
        client.enqueue(&invoices, NewMessage::new(invoice.clone()))?;
        atmiq::Result::Ok(invoice)
    })?;
    println!("committed: {invoice}");
    Ok(())
}
