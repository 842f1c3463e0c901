"""From a core graph and the sizes of a call to kernel launches and their memory."""
