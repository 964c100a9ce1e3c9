/* The minimal gateway: poll, read, write.   relay FD FD */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    struct pollfd buses[2] = {{atoi(argv[1]), POLLIN, 0}, {atoi(argv[2]), POLLIN, 0}};
    char frame[72];
    while (poll(buses, 2, -1) > 0)
        for (int index = 0; index < 2; index++) {
            if (!buses[index].revents) continue;
            ssize_t size = read(buses[index].fd, frame, sizeof frame);
            if (size <= 0 || write(buses[1 - index].fd, frame, size) < 0) return 0;
        }
    return 1;
}
