"""Prints the value of `ij,jk,ki->` on the simple graph of an edge list: six times the number of its triangles."""

import sys

import numpy as np
import scipy.sparse as sp

u, v = np.loadtxt(sys.argv[1], dtype=np.int32, unpack=True)
low, high = np.minimum(u, v)[u != v], np.maximum(u, v)[u != v]
upper = sp.csr_array((np.ones(len(low), bool), (low, high)), shape=(high.max() + 1,) * 2).astype(np.int32)
print(6 * (upper @ upper).multiply(upper).sum())
