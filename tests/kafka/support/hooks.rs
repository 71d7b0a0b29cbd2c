//! The server behind a plan's hooks. Each hook is a shell command that sends its environment over loopback, and exits
//! with the status in the response.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    StopProducers,
    StartProducers,
    StopConsumers,
    StartConsumers,
}

impl Hook {
    pub const ALL: [Self; 4] = [Self::StopProducers, Self::StartProducers, Self::StopConsumers, Self::StartConsumers];

    /// Its name in a plan.
    pub fn plan_key(self) -> &'static str {
        match self {
            Self::StopProducers => "stop_producers",
            Self::StartProducers => "start_producers",
            Self::StopConsumers => "stop_consumers",
            Self::StartConsumers => "start_consumers",
        }
    }
}

/// How a hook behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookBehavior {
    Succeed,
    /// Does nothing, and reports success.
    NoOp,
    /// Stops or starts the application, then exits with status 7.
    Fail,
    /// Stops or starts the application, then blocks until [`Hooks::release_hanging`].
    Hang,
}

/// One run of a hook, with its environment.
#[derive(Clone, Debug, PartialEq)]
pub struct HookCall {
    pub hook: Hook,
    pub topics: Vec<String>,
    pub step: String,
    pub direction: String,
    pub partitions: String,
    pub groups: String,
}

/// The plan uses a relative path, which verifies that hooks run in the plan's directory.
pub const SCRIPT_NAME: &str = "hook.bash";

#[derive(Default)]
struct HookServerState {
    calls: Mutex<Vec<HookCall>>,
    next_behaviors: Mutex<HashMap<Hook, HookBehavior>>,
    hanging_streams: Mutex<Vec<TcpStream>>,
    closed: AtomicBool,
}

pub struct Hooks {
    address: SocketAddr,
    shared: Arc<HookServerState>,
    server: Option<JoinHandle<()>>,
}

impl Hooks {
    /// Serves calls one at a time, so that the hook of a killed runner ends
    /// before its successor's begins.
    pub fn serve(apply_hook: impl Fn(Hook, &[String]) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(HookServerState::default());
        let state = shared.clone();
        let server = Some(thread::spawn(move || {
            let is_open = |_: &TcpStream| !state.closed.load(Ordering::SeqCst);
            for mut stream in listener.incoming().flatten().take_while(is_open) {
                let Some(call) = read_call(&stream) else {
                    continue;
                };
                let behavior = state.next_behaviors.lock().unwrap().remove(&call.hook);
                let behavior = behavior.unwrap_or(HookBehavior::Succeed);
                println!("hook {} {:?}: {behavior:?}", call.hook.plan_key(), call.topics);
                if behavior != HookBehavior::NoOp {
                    apply_hook(call.hook, &call.topics);
                }
                state.calls.lock().unwrap().push(call);
                match behavior {
                    HookBehavior::Succeed | HookBehavior::NoOp => drop(writeln!(stream, "0")),
                    HookBehavior::Fail => drop(writeln!(stream, "7")),
                    HookBehavior::Hang => state.hanging_streams.lock().unwrap().push(stream),
                }
            }
        }));
        Self { address, shared, server }
    }

    pub fn format_script(&self) -> String {
        format!(
            "exec 3<>/dev/tcp/127.0.0.1/{} || exit 1\n\
             echo \"$1|$CUTOVER_TOPICS|$CUTOVER_STEP|$CUTOVER_DIRECTION|\
             $CUTOVER_PARTITIONS|$CUTOVER_GROUPS\" >&3\n\
             read -r status <&3\n\
             exit \"${{status:-1}}\"\n",
            self.address.port()
        )
    }

    /// Sets the behavior of the next call of `hook` only.
    pub fn set_next_behavior(&self, hook: Hook, behavior: HookBehavior) {
        self.shared.next_behaviors.lock().unwrap().insert(hook, behavior);
    }

    pub fn is_hanging(&self) -> bool {
        !self.shared.hanging_streams.lock().unwrap().is_empty()
    }

    /// Lets hanging hooks succeed.
    pub fn release_hanging(&self) {
        for mut stream in self.shared.hanging_streams.lock().unwrap().drain(..) {
            let _ = writeln!(stream, "0");
        }
    }

    pub fn get_calls(&self) -> Vec<HookCall> {
        self.shared.calls.lock().unwrap().clone()
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        // Wakes the server from `accept`.
        let _ = TcpStream::connect(self.address);
        let _ = self.server.take().unwrap().join();
    }
}

fn read_call(stream: &TcpStream) -> Option<HookCall> {
    let line = BufReader::new(stream).lines().next()?.ok()?;
    let mut fields = line.split('|').map(str::to_owned);
    let key = fields.next()?;
    Some(HookCall {
        hook: Hook::ALL.into_iter().find(|hook| hook.plan_key() == key)?,
        topics: fields.next()?.split(',').map(str::to_owned).collect(),
        step: fields.next()?,
        direction: fields.next()?,
        partitions: fields.next()?,
        groups: fields.next()?,
    })
}
