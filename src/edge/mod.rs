//! Where other protocols meet the daemon. Each runs on threads of its own, as a client.
