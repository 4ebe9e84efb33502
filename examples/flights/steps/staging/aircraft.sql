select tailnum, manufacturer, model, seats, 2013 - year as age
from planes
