#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>

#include "test.h"

pid_t daemon_pid;
int command_status;

/* Opened early, because a test may become a user who cannot reach the build folder. */
static int program;

__attribute__((constructor)) static void open_program(void)
{
    const char *path = getenv("ATMIQ_BIN");
    CHECK(path && (program = open(path, O_PATH | O_CLOEXEC)) >= 0);
}

/* Gives the read end of a pipe from the program's output. */
static FILE *launch(char **arguments, int with_errors, pid_t *pid)
{
    int ends[2];
    CHECK_EQ(pipe2(ends, O_CLOEXEC), 0);
    *pid = SPAWN({
        dup2(ends[1], 1);
        if (with_errors)
            dup2(ends[1], 2);
        execv(getenv("ATMIQ_BIN"), arguments);
        fexecve(program, arguments, environ);
        FAIL("cannot run atmiq: %m");
    });
    close(ends[1]);
    return fdopen(ends[0], "r");
}

/* `server` is a PostgreSQL URL that has an option already. */
static const char *schema_for_this_folder(const char *server)
{
    static char url[1024];
    char folder[256];
    CHECK(getcwd(folder, sizeof folder));
    unsigned long long hash = 0;
    for (const char *c = folder; *c; c++)
        hash = hash * 131 + (unsigned char)*c;
    snprintf(url, sizeof url, "%s&schema=t%llx", server, hash);
    return url;
}

void start_daemon(const char *config)
{
    char *arguments[] = {"atmiq", "serve", "--data", "data", "--config", "atmiq.toml", NULL};
    if (getenv("ATMIQ_TEST_STORE")) {
        arguments[2] = "--store";
        arguments[3] = (char *)schema_for_this_folder(getenv("ATMIQ_TEST_STORE"));
    }
    config = before_start(config);
    if (config)
        write_file("atmiq.toml", config);
    else if (access("atmiq.toml", F_OK) != 0)
        arguments[4] = NULL;
    FILE *output = launch(arguments, 0, &daemon_pid);
    char line[32] = "";
    CHECK(fgets(line, sizeof line, output));
    CHECK_TEXT(line, "atmiq ready\n");
    fclose(output);
    after_start();
}

void stop_daemon(void)
{
    CHECK_EQ(kill(daemon_pid, SIGTERM), 0);
    join(daemon_pid);
}

void kill_daemon(void)
{
    kill_and_reap(daemon_pid);
}

void freeze_daemon(void)
{
    CHECK_EQ(kill(daemon_pid, SIGSTOP), 0);
    await_frozen(daemon_pid);
}

void thaw_daemon(void)
{
    CHECK_EQ(kill(daemon_pid, SIGCONT), 0);
}

void limit_daemons_files(rlim_t size)
{
    struct rlimit limit;
    CHECK_EQ(prlimit(daemon_pid, RLIMIT_FSIZE, NULL, &limit), 0);
    limit.rlim_cur = size < limit.rlim_max ? size : limit.rlim_max;
    CHECK_EQ(prlimit(daemon_pid, RLIMIT_FSIZE, &limit, NULL), 0);
}

static void signal_resolvers(int signal)
{
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(processes));) {
        char path[300];
        int pid, parent;
        snprintf(path, sizeof path, "/proc/%s/stat", entry->d_name);
        if (sscanf(read_file(path), "%d %*s %*c %d", &pid, &parent) == 2 && parent == daemon_pid)
            kill(pid, signal);
    }
    closedir(processes);
}

void freeze_resolvers(void)
{
    signal_resolvers(SIGSTOP);
}

void thaw_resolvers(void)
{
    signal_resolvers(SIGCONT);
}

const char *command(const char *format, ...)
{
    static char text[1 << 16];
    char line[512], *arguments[32] = {"atmiq"}, *rest = line;
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    for (size_t i = 1; rest && i < COUNT(arguments) - 1; i++)
        arguments[i] = strsep(&rest, " ");

    pid_t pid;
    int status;
    FILE *output = launch(arguments, 1, &pid);
    text[fread(text, 1, sizeof text - 1, output)] = '\0';
    fclose(output);
    CHECK_EQ(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)), pid);
    command_status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    return text;
}

long queue_count(const char *queue, const char *field)
{
    char key[160];
    snprintf(key, sizeof key, "\"queue\": \"%s\"", queue);
    const char *entry = strstr(command("ls --json"), key);
    CHECK_EQ(command_status, 0);
    if (!entry)
        return 0;
    snprintf(key, sizeof key, "\"%s\": ", field);
    CHECK((entry = strstr(entry, key)));
    return atol(entry + strlen(key));
}
