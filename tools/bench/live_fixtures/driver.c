/* Sends frames at their times and records when each is received, with no interpreter delay.
 *
 *   driver SEND_FD RECEIVE_FD SCRIPT SENT RECEIVED
 *
 * The three files hold records. In SCRIPT, times count from the start. */
#define _GNU_SOURCE
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#define SECOND 1000000000LL
#define DRAIN_TIMEOUT (SECOND / 2)

struct record { int64_t time; char frame[16]; };

static int64_t get_time_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    int input = atoi(argv[1]), output = atoi(argv[2]);
    FILE *script = fopen(argv[3], "rb"), *sent = fopen(argv[4], "wb"), *received = fopen(argv[5], "wb");
    if (!script || !sent || !received) return 1;
    struct record next, record;
    int more = fread(&next, sizeof next, 1, script);
    int64_t start = get_time_ns(), latest = start;
    for (;;) {
        int64_t wait = (more ? start + next.time : latest + DRAIN_TIMEOUT) - get_time_ns();
        if (!more && wait <= 0) return 0;
        if (wait <= 0) {
            record = next;
            record.time = latest = get_time_ns();
            if (send(input, record.frame, sizeof record.frame, MSG_DONTWAIT) > 0) {
                fwrite(&record, sizeof record, 1, sent);
                more = fread(&next, sizeof next, 1, script);
                wait = more ? start + next.time - get_time_ns() : 0;
            } else {
                wait = SECOND / 10000;
            }
        }
        struct pollfd ready = {output, POLLIN, 0};
        struct timespec pause = {wait > 0 ? wait / SECOND : 0, wait > 0 ? wait % SECOND : 0};
        if (ppoll(&ready, 1, &pause, NULL) <= 0) continue;
        if (ready.revents & POLLHUP) return 1;
        while (recv(output, record.frame, sizeof record.frame, MSG_DONTWAIT) > 0) {
            record.time = latest = get_time_ns();
            fwrite(&record, sizeof record, 1, received);
        }
    }
}
