//! One target for each parser, for libFuzzer and for seeded tests.
