// Prices an order; with an argument, again and again.
#include <stdio.h>
#include <unistd.h>

enum shipping { STANDARD, EXPRESS };

struct item {
    const char *name;
    int quantity;
    int cents;
};

struct order {
    int id;
    const char *customer;
    enum shipping shipping;
    int count;
    struct item items[3];
};

static int subtotal(const struct order *order) {
    int total = 0;
    for (int i = 0; i < order->count; i++) {
        const struct item *item = &order->items[i];
        int cost = item->quantity * item->cents;
        total += cost;
    }
    return total;
}

static int checkout(const struct order *order) {
    int postage = order->shipping == EXPRESS ? 990 : 350;
    return subtotal(order) + postage;
}

int main(int argc, char **argv) {
    struct order order = {
        1042, "Ada Lovelace", EXPRESS, 3,
        {{"punched cards", 200, 4}, {"brass gear", 12, 275}, {"ink", 1, 650}},
    };
    do {
        printf("order %d costs %d\n", order.id, checkout(&order));
        fflush(stdout);
    } while (argc > 1 && usleep(20000) == 0);
    return 0;
}
