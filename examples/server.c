/* A server with one service. The daemon calls it with each message of an automatic queue, in the
 * transaction that removes the message, so each order gets exactly one invoice.
 *
 *   atmiq serve --config server.toml &
 *   cc server.c -o server $(pkg-config --cflags --libs atmiq-server) && ./server &
 *   printf 'order 17' | atmiq put QSPACE/TO_BILL
 *   atmiq get QSPACE/INVOICES --wait 5s
 */
#include <atmi.h>
#include <stdio.h>

enum { INVOICE_SIZE = 128 };

static void BILL(TPSVCINFO *request)
{
    TPQCTL ctl = {0};
    int result = -1;
    char *invoice = tpalloc("STRING", NULL, INVOICE_SIZE);
    if (invoice) {
        snprintf(invoice, INVOICE_SIZE, "invoice for %.*s", (int)request->len,
                 request->data ? request->data : "");
        result = tpenqueue("QSPACE", "INVOICES", &ctl, invoice, 0, 0);
    }
    if (result == -1)
        fprintf(stderr, "BILL: %s\n", tpstrerror(tperrno));
    /* A failure rolls back, and the daemon tries again later. */
    tpreturn(result == -1 ? TPFAIL : TPSUCCESS, 0, invoice, 0, 0);
}

int tpsvrinit(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return tpadvertise("BILL", BILL);
}
