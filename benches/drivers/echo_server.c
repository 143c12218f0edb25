/* The service ECHO gives back its request. */
#include <atmi.h>

static void ECHO(TPSVCINFO *request)
{
    tpreturn(TPSUCCESS, 0, request->data, request->len, 0);
}

int tpsvrinit(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return tpadvertise("ECHO", ECHO);
}
