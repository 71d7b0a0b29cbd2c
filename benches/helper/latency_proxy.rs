//! A TCP proxy that adds latency without limiting throughput.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

pub fn serve_connections(listener: &TcpListener, upstream: &str, round_trip: Duration) -> io::Result<()> {
    for client in listener.incoming() {
        let (client, Ok(broker)) = (client?, TcpStream::connect(upstream)) else { continue };
        // The handshake of a real connection would take one round trip.
        forward_with_delay(client.try_clone()?, broker.try_clone()?, round_trip / 2, round_trip)?;
        forward_with_delay(broker, client, round_trip / 2, Duration::ZERO)?;
    }
    Ok(())
}

fn forward_with_delay(mut from: TcpStream, mut to: TcpStream, delay: Duration, handshake: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, receiver) = sync_channel(256);
    spawn(move || {
        sleep(handshake);
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    spawn(move || {
        for (delivery_time, bytes) in receiver {
            sleep(delivery_time.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
