"""HTTP clients, and the policies that all of them share: error kinds, retries, certificates and proxies."""
