// A small server, for the client's tests and the script that its manual starts with.
#include <cstdio>
#include <stdexcept>
#include <unistd.h>
#include <vector>

struct Request { const char *path; int length; };

std::vector<int> squares;
struct { int served; double load; char motto[8]; } totals;

int parse_request(Request *request, int length) {
    int blocks = length / 512; // first
    if (!length)
        throw std::length_error(request->path);
    blocks += 1; // later
    return blocks;
}

int main() {
    for (int i = 0; i < 1000; i++)
        squares.push_back(i * i);
    Request requests[] = {{"/", 10}, {"/upload", 5000}, {"/empty", 0}};
    for (Request &request : requests) {
        try {
            int blocks = parse_request(&request, request.length); // call
            totals.served += blocks; // count
        } catch (const std::length_error &error) {
            access(error.what(), F_OK);
        }
    }
    std::printf("%d\n", totals.served);
}
