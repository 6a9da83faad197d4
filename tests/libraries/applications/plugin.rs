//! A shared library with wavefuse in it. Like a Python extension, it needs a symbol of the program that loads it.

mod multiply;

// SAFETY: host.c defines it so.
unsafe extern "C" {
    safe fn host_ignores_children();
}

#[unsafe(no_mangle)]
extern "C" fn plugin_multiply() {
    multiply::multiply(|| host_ignores_children());
}
