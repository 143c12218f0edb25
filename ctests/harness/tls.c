/* With TEST_OVER_TLS set, a test's clients reach its daemon over TLS, as "tester". */
#include <arpa/inet.h>

#include "test.h"

static char local_address[128];
static int port;

/* A socket that is bound but does not listen keeps the port for the daemon, through restarts. */
static void reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    CHECK_EQ(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    CHECK_EQ(bind(holder, (struct sockaddr *)&address, length), 0);
    CHECK_EQ(getsockname(holder, (struct sockaddr *)&address, &length), 0);
    port = ntohs(address.sin_port);
}

static void set_path(const char *variable, const char *file)
{
    char *path = realpath(file, NULL);
    CHECK(path);
    setenv(variable, path, 1);
    free(path);
}

const char *before_start(const char *config)
{
    static char whole[1 << 16];
    if (!getenv("TEST_OVER_TLS"))
        return config;
    if (!port) {
        reserve_port();
        snprintf(local_address, sizeof local_address, "%s", getenv("ATMIQ_ADDR"));
        command("cert tls --client tester");
        write_file("passwords", "");
        set_path("ATMIQ_CA_FILE", "tls/ca.pem");
        set_path("ATMIQ_CERT_FILE", "tls/tester.pem");
        set_path("ATMIQ_KEY_FILE", "tls/tester.key");
    }
    setenv("ATMIQ_ADDR", local_address, 1);
    config = config ? config : read_file("atmiq.toml");
    if (strstr(config, "[network]"))
        return config;
    snprintf(whole, sizeof whole,
             "%s\n[network]\nlisten = 'tls://127.0.0.1:%d'\npasswords = 'passwords'\n"
             "certificate = 'tls/server.pem'\nkey = 'tls/server.key'\nclient_ca = 'tls/ca.pem'\n"
             "[[allow]]\nwho = ['net:*']\nall = true\n",
             config, port);
    return whole;
}

void after_start(void)
{
    char address[32];
    snprintf(address, sizeof address, "tls://127.0.0.1:%d", port);
    if (port)
        setenv("ATMIQ_ADDR", address, 1);
}
