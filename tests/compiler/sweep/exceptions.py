"""The public functions for which the sweep expects something other than JAX's answer."""

# Those that need a primitive which has no kernel.
REFUSED = {
    "eig": "numpy.roots numpy.linalg.eig numpy.linalg.eigvals lax.linalg.eig",
    "hessenberg": "lax.linalg.hessenberg",
    "igamma_grad_a": "lax.igamma_grad_a",
    "nextafter": "numpy.nextafter numpy.spacing lax.nextafter",
    "ormqr": "lax.linalg.ormqr",
    "ragged_dot_general": "lax.ragged_dot lax.ragged_dot_general",
    "regularized_incomplete_beta": "lax.betainc scipy.special.betainc",
    "rng_bit_generator": "lax.rng_bit_generator",
    "rng_uniform": "lax.rng_uniform",
    "scaled_dot": "lax.scaled_dot",
    "scaled_matmul_wrapper": "nn.scaled_matmul",
    "schur": "lax.linalg.schur",
    "tridiagonal": "lax.linalg.tridiagonal",
}

# JAX writes these as loops whose conditions depend on the data.
SECRET_LOOPS = """
    numpy.gcd numpy.lcm lax.random_gamma_grad lax.linalg.qdwh scipy.special.exp1 scipy.special.expi
    scipy.special.expn scipy.special.hyp1f1 scipy.special.hyp2f1
"""

# These raise RangeError for some arguments at which JAX has an ordinary answer.
FLOATS_ONLY = {"scipy.special.bessel_jn": "starts its recurrence from a number too small to encode"}

NARROW = {
    "lax.polygamma": "is computed for positive arguments only",
    "lax.zeta": "is computed for a positive second argument only",
    "nn.gelu": "cubes its argument, which must stay below 400. `approximate=False` has no such limit",
    "scipy.special.boxcox": "takes the logarithm of its argument, which must not be zero",
    "scipy.special.poch": "divides gamma functions, so neither may be at a pole",
    "scipy.special.polygamma": "is computed for positive arguments only",
    "scipy.special.zeta": "is computed for a positive second argument only",
    "scipy.special.sici": "divides by the square of its argument",
}

# The sweep has no call for these.
NOT_CALLED = {
    "They take no array, or use only its shape and dtype": """
        numpy.bartlett numpy.blackman numpy.broadcast_shapes numpy.can_cast numpy.diag_indices
        numpy.diag_indices_from numpy.einsum_path numpy.empty numpy.empty_like numpy.eye numpy.fromfunction
        numpy.get_printoptions numpy.hamming numpy.hanning numpy.identity numpy.indices numpy.iscomplexobj
        numpy.isdtype numpy.isrealobj numpy.isscalar numpy.issubdtype numpy.iterable numpy.mask_indices
        numpy.ndim numpy.ones numpy.printoptions numpy.promote_types numpy.result_type numpy.set_printoptions
        numpy.shape numpy.size numpy.tri numpy.tril_indices numpy.tril_indices_from numpy.triu_indices
        numpy.triu_indices_from numpy.zeros numpy.fft.fftfreq numpy.fft.rfftfreq lax.after_all
        lax.broadcast_shapes lax.broadcasted_iota lax.conv_dimension_numbers lax.conv_general_permutations
        lax.conv_general_shape_tuple lax.conv_shape_tuple lax.conv_transpose_shape_tuple lax.create_token
        lax.dtype lax.empty lax.iota lax.padtype_to_pads lax.reduce_window_shape_tuple lax.shape_as_value
        nn.get_scaled_dot_general_config scipy.special.bernoulli
    """,
    "They need concrete values, and fail under `jax.jit` too": """
        numpy.arange numpy.array_repr numpy.array_str numpy.from_dlpack numpy.frombuffer numpy.fromfile
        numpy.fromiter numpy.fromstring numpy.load numpy.save numpy.savez numpy.trim_zeros
    """,
    "They are about devices or named axes": """
        lax.all_gather lax.all_to_all lax.axis_index lax.axis_size lax.pbroadcast lax.pcast lax.pmax lax.pmean
        lax.pmin lax.ppermute lax.precv lax.pshuffle lax.psend lax.psum lax.psum_scatter lax.pswapaxes
        lax.ragged_all_to_all lax.with_sharding_constraint
    """,
    "They only wrap other functions": "numpy.frompyfunc numpy.vectorize lax.composite",
}
