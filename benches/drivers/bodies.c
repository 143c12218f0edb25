/* What the drivers send. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

char *body;
size_t body_size;
static char *text;

void make_body(size_t size)
{
    body_size = size;
    REQUIRE((body = malloc(size)) && (text = malloc(size)), "out of memory");
    for (size_t i = 0; i < size; i++) {
        body[i] = (char)(random() >> 8);
        text[i] = (char)('a' + (unsigned char)body[i] % 26);
    }
}

void expect_body(const void *data, size_t length)
{
    REQUIRE(length == body_size && memcmp(data, body, length) == 0, "another message came");
}

static const char *enclose(const char *head, const char *tail)
{
    REQUIRE(strlen(head) + strlen(tail) <= body_size, "the size is too small for a text");
    memcpy(text, head, strlen(head));
    memcpy(text + body_size - strlen(tail), tail, strlen(tail));
    return text;
}

const char *json_record(long id)
{
    char head[64];
    snprintf(head, sizeof head, "{\"id\":\"%09ld\",\"text\":\"", id);
    return enclose(head, "\"}");
}

/* Each process is a sender, with a stream of its own. */
const char *hl7_message(long number)
{
    char head[128];
    snprintf(head, sizeof head, "MSH|^~\\&|BENCH|%d|||||ADT^A01|%ld|P|2.5|%ld\rNTE|||", getpid(), number, number);
    return enclose(head, "\r");
}
