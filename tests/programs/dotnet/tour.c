// The native half of Tour.cs and Busy.cs.

int tour_call(int (*callback)(int), int value) { return callback(value) + 1; }

int tour_mark(int value) { return value + 1; }
