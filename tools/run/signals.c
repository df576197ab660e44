#include "tools/run/run.h"

#include <signal.h>
#include <unistd.h>

static atomic_int caught;

static void catch_signal(int number)
{
    if (atomic_exchange(&caught, number))
        _exit(128 + number);
}

void dpt_signals_catch(void)
{
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

int dpt_signal_caught(void)
{
    return atomic_load(&caught);
}
