# What the representation prefers in this experiment; SchNet and PaiNN prefer their radius list.
base: ${oc.select:globals.preferred_graph,radius}
power: ${oc.select:globals.preferred_power,${egen.if_equal:${graph.base},bonds,2,1}}
k: 4
cutoff: 5.0
join_fragments: null
bonds_from: geometry
