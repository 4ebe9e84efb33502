import forerun as fr


@fr.step
def covariance(readings: fr.Table) -> fr.Table:
    measurements = readings.drop("time_hour").to_matrix()
    deviations = measurements - measurements.mean(axis=0)
    return (deviations.T @ deviations / (deviations.shape[0] - 1)).to_table()
