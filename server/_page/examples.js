// The first three have data, and so an answer. The others are figures, which are enough to plan.
const file = (name, ...lines) => new File([lines.join("\n")], name);
const sparse = (nnz, ...shape) => ({ shape, nnz });
const dense = (...shape) => ({ shape });

const recipes = file(
  "recipes.csv",
  "dish,ingredient,amount",
  ...["bread,flour,0.5", "bread,yeast,0.01", "pancakes,flour,0.25", "pancakes,milk,0.5", "pancakes,eggs,0.125"],
  ...["omelette,eggs,0.25", "omelette,butter,0.02", "shortbread,flour,0.3", "shortbread,butter,0.2"],
);
const prices = file("prices.csv", "ingredient,value", "butter,9", "eggs,4", "flour,1", "milk,1.5", "saffron,5000", "yeast,20");

// The land borders of mainland South America, each listed once.
const BORDERS = {
  Argentina: "Bolivia,Brazil,Chile,Paraguay,Uruguay",
  Bolivia: "Brazil,Chile,Paraguay,Peru",
  Brazil: "Colombia,French Guiana,Guyana,Paraguay,Peru,Suriname,Uruguay,Venezuela",
  Chile: "Peru",
  Colombia: "Ecuador,Peru,Venezuela",
  Ecuador: "Peru",
  "French Guiana": "Suriname",
  Guyana: "Suriname,Venezuela",
};
const borders = file(
  "borders.csv",
  "source,target",
  ...Object.entries(BORDERS).flatMap(([from, others]) => others.split(",").map((to) => `${from},${to}`)),
);

export const EXAMPLES = {
  "Cost of each dish": { einsum: "cost[d] = sum[i] R[d,i] * P[i]", operands: [recipes, prices] },
  "Shared neighbours": { einsum: "shared[i,j] = sum[k] A[i,k] * A[k,j]", operands: [borders], simpleGraph: true },
  "Jaccard similarity": {
    einsum: "let C[i,j] = sum[k] A[i,k] * A[k,j]\nlet d[i] = sum[k] A[i,k]\nJ[i,j] = A[i,j] * C[i,j] / (d[i] + d[j] - C[i,j])",
    operands: [borders],
    simpleGraph: true,
  },
  "Matrix chain": {
    einsum: "ij,jk,kl->il",
    operands: [sparse(100000, 5000, 5000), sparse(100000, 5000, 5000), dense(5000, 8)],
  },
  MTTKRP: { einsum: "ijk,jr,kr->ir", operands: [sparse(200000, 2000, 2000, 2000), dense(2000, 32), dense(2000, 32)] },
  SDDMM: { einsum: "ij,ik,jk->ij", operands: [sparse(100000, 5000, 5000), dense(5000, 64), dense(5000, 64)] },
  Triangles: {
    einsum: "ij,jk,ki->",
    operands: [sparse(500000, 5000, 5000), sparse(5000, 5000, 5000), sparse(5000, 5000, 5000)],
  },
  "Low-rank loss": {
    einsum: "let R[i,j] = X[i,j] - sum[k] U[i,k] * V[j,k]\nloss[] = sum[i,j] R[i,j]^2",
    operands: [sparse(40000, 2000, 2000), dense(2000, 16), dense(2000, 16)],
  },
};
